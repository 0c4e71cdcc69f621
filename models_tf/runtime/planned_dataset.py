"""A plan as a `tf.data.Dataset` of example numbers, from which every pipeline fetches its batches."""

from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from harness.data.plan import Plan

PREFETCHED = 4
_GATHERED_BYTES = 2**22

Element = dict[str, tf.Tensor]
"""An element of a dataset. A planned one has `epoch`, `step`, its examples' `indices`, and their first `rows`."""


def static_batch_size(plan: Plan) -> int | None:
    return plan.batch_size if plan.equal_batches else None


def planned_blocks(
    plan: Plan, first_epoch: int, epochs: int | None, first_rows: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> tf.data.Dataset:
    """Return the plan as a dataset, in which each element holds many batches.

    Only these numbers come from Python. The data itself is touched by TensorFlow alone.
    """

    def blocks() -> Iterator[dict[str, np.ndarray]]:
        for epoch, first_step, indices in plan.blocks(first_epoch, epochs):
            steps = first_step + np.arange(len(indices))
            yield {
                "epoch": np.full_like(steps, epoch),
                "step": steps,
                "indices": indices,
                "rows": first_rows(indices),
            }

    per_batch = tf.TensorSpec([None], tf.int64)
    per_example = tf.TensorSpec([None, static_batch_size(plan)], tf.int64)
    signature = {"epoch": per_batch, "step": per_batch, "indices": per_example, "rows": per_example}
    return tf.data.Dataset.from_generator(blocks, output_signature=signature).prefetch(1)


def group_size(plan: Plan, example_bytes: int) -> int:
    """Return how many batches to gather in one call. Calling a map costs more than gathering a small batch."""
    return _GATHERED_BYTES // (plan.batch_size * example_bytes)


def fetched_in_groups(blocks: tf.data.Dataset, size: int, fetch: Callable[[Element], Element]) -> tf.data.Dataset:
    """Return the batches that `fetch` makes of up to `size` planned ones at a time."""

    # None of these branches on a tensor, so autograph would only add to the start-up.
    as_written = tf.autograph.experimental.do_not_convert

    def groups_of(block: Element) -> tf.data.Dataset:
        def group(start: tf.Tensor) -> Element:
            return {name: column[start : start + size] for name, column in block.items()}

        return tf.data.Dataset.range(0, tf.size(block["step"], tf.int64), size).map(as_written(group))

    return blocks.flat_map(as_written(groups_of)).map(as_written(fetch)).prefetch(1).unbatch()
