"""A plan as a `tf.data.Dataset` of example numbers, from which every pipeline fetches its batches."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from harness.data.passes import Passes
from harness.data.plan import Plan

PREFETCHED = 4
_GATHERED_BYTES = 2**22
# No function here branches on a tensor, so autograph would only add to the start-up.
_as_written = tf.autograph.experimental.do_not_convert

Element = dict[str, tf.Tensor]
"""An element of a dataset. A planned one has `epoch`, `step`, its examples' `indices`, and their first `rows`."""


def static_batch_size(plan: Plan) -> int | None:
    return plan.batch_size if plan.equal_batches else None


def first_epoch_of(passes: Passes) -> tf.data.Dataset:
    """Return a dataset of one number: the epoch with which this pass over it begins."""

    def begin(_: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(lambda: np.int64(passes.begin()), [], tf.int64), [])

    return tf.data.Dataset.range(1).map(_as_written(begin))


def with_passes(dataset: tf.data.Dataset, passes: Passes) -> tf.data.Dataset:
    """Return the finished dataset with its `passes`, and with their `set_epoch` as its own."""
    dataset.passes = passes
    dataset.set_epoch = passes.set_epoch
    return dataset


def planned_blocks(
    passes: Passes, first_rows: Callable[[np.ndarray], np.ndarray] = np.asarray, first_epoch: tf.Tensor | None = None
) -> tf.data.Dataset:
    """Return a pass over the plan as a dataset, in which each element holds many batches.

    Only these numbers come from Python. The data itself is touched by TensorFlow alone. `first_epoch` is for a caller
    that has begun the pass itself.
    """
    plan = passes.plan

    def numbers_of(number: np.ndarray) -> list[np.ndarray]:
        epoch, first_step, indices = plan.block(int(number))
        steps = first_step + np.arange(len(indices))
        columns = (np.full_like(steps, epoch), steps, indices, first_rows(indices))
        return [column.astype(np.int64, copy=False) for column in columns]

    def block(number: tf.Tensor) -> Element:
        per_example = [None, static_batch_size(plan)]
        shapes = {"epoch": [None], "step": [None], "indices": per_example, "rows": per_example}
        columns = tf.numpy_function(numbers_of, [number], [tf.int64] * len(shapes))
        return {name: tf.ensure_shape(column, shapes[name]) for name, column in zip(shapes, columns, strict=True)}

    def block_numbers(epoch: tf.Tensor) -> tf.data.Dataset:
        first = epoch * plan.epoch_blocks
        end = tf.int64.max if passes.epochs is None else first + passes.epochs * plan.epoch_blocks
        return tf.data.Dataset.range(first, end)

    if first_epoch is None:
        numbers = first_epoch_of(passes).flat_map(_as_written(block_numbers))
    else:
        numbers = block_numbers(first_epoch)
    # Not `from_generator`: that changes malloc's thresholds for the whole process, which slows every large op.
    return numbers.map(_as_written(block)).prefetch(1)


def group_size(plan: Plan, example_bytes: int) -> int:
    """Return how many batches to gather in one call. Calling a map costs more than gathering a small batch."""
    return _GATHERED_BYTES // (plan.batch_size * example_bytes)


def fetched_in_groups(blocks: tf.data.Dataset, size: int, fetch: Callable[[Element], Element]) -> tf.data.Dataset:
    """Return the batches that `fetch` makes of up to `size` planned ones at a time."""

    def groups_of(block: Element) -> tf.data.Dataset:
        def group(start: tf.Tensor) -> Element:
            return {name: column[start : start + size] for name, column in block.items()}

        return tf.data.Dataset.range(0, tf.size(block["step"], tf.int64), size).map(_as_written(group))

    return blocks.flat_map(_as_written(groups_of)).map(_as_written(fetch)).prefetch(1).unbatch()
