"""`tf.data` pipelines that follow a plan."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.data.plan import Plan
from harness.data.store import lend
from harness.data.windows import Windows
from harness.workloads.contract import PER_EXAMPLE_PIPELINES, SEQUENTIAL_PIPELINES, check_pipeline
from harness.workloads.settings import PIPELINES
from models_tf.twins.augment import Augmenter
from models_tf.twins.sequential_sources import sequential_windows

_PREFETCHED = 4
_GATHERED_BYTES = 2**22
_ALIGNMENT = 64

Element = dict[str, tf.Tensor]


def window_dataset(
    windows: Windows,
    plan: Plan,
    *,
    first_epoch: int = 0,
    epochs: int | None = 1,
    mode: str = "gather",
    augmenter: Augmenter | None = None,
) -> tf.data.Dataset:
    """Batches as dicts of `x`, `epoch`, `step` and, with labels, `y`. `epochs=None` never ends."""
    check_pipeline(mode, PIPELINES, windows, plan)
    shape = [plan.batch_size if plan.equal_batches else None, windows.window, windows.values.shape[1]]
    with tf.device("CPU"):
        labels = None if windows.labels is None else tf.constant(windows.labels)

        def batch_of(planned: Element, x: tf.Tensor, leading: Sequence[None] = ()) -> Element:
            batch = {"x": tf.ensure_shape(x, [*leading, *shape]), "epoch": planned["epoch"], "step": planned["step"]}
            return batch if labels is None else {**batch, "y": tf.gather(labels, planned["indices"])}

        blocks = _planned(windows, plan, first_epoch, epochs)
        planned = blocks.flat_map(tf.data.Dataset.from_tensor_slices)
        together = _GATHERED_BYTES // (plan.batch_size * windows.window * windows.values[:1].nbytes)
        grouped = _FETCHERS.get(mode) is _gather and together > 1
        if mode in SEQUENTIAL_PIPELINES:
            batches = sequential_windows(windows, plan, first_epoch, mode, augmenter)
            dataset = tf.data.Dataset.zip(planned, batches).map(batch_of)
        elif grouped:
            # Calling a map costs more than gathering a small batch, so several are gathered in one call.
            fetch = _FETCHERS[mode](windows, augmenter)
            groups = blocks.flat_map(lambda block: _cut(block, together))
            dataset = groups.map(lambda group: batch_of(group, fetch(group), [None])).prefetch(1).unbatch()
        else:
            fetch = _FETCHERS[mode](windows, augmenter)
            dataset = planned.map(lambda planned: batch_of(planned, fetch(planned)))
        if augmenter and mode not in PER_EXAMPLE_PIPELINES:
            dataset = dataset.map(lambda batch: {**batch, "x": augmenter(batch["x"], batch["step"])})
    if epochs is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(epochs * plan.steps))
    if mode != "tfrecord":
        return dataset if grouped else dataset.prefetch(_PREFETCHED)
    serial = tf.data.Options()
    serial.autotune.enabled = False  # or tf.data would parallelise the maps and add a prefetch by itself
    return dataset.with_options(serial)


def _planned(windows: Windows, plan: Plan, first_epoch: int, epochs: int | None) -> tf.data.Dataset:
    """Only the plan's numbers come from Python, many batches at a time. The data is touched by TensorFlow alone."""

    def blocks() -> Iterator[dict[str, np.ndarray]]:
        for epoch, first_step, indices in plan.blocks(first_epoch, epochs):
            steps = first_step + np.arange(len(indices))
            yield {
                "epoch": np.full_like(steps, epoch),
                "step": steps,
                "indices": indices,
                "rows": windows.first_rows(indices),
            }

    each, table = (
        tf.TensorSpec([None], tf.int64),
        tf.TensorSpec([None, plan.batch_size if plan.equal_batches else None], tf.int64),
    )
    signature = {"epoch": each, "step": each, "indices": table, "rows": table}
    return tf.data.Dataset.from_generator(blocks, output_signature=signature).prefetch(1)


def _cut(block: Element, size: int) -> tf.data.Dataset:
    starts = tf.data.Dataset.range(0, tf.size(block["step"], tf.int64), size)
    return starts.map(lambda start: {name: column[start : start + size] for name, column in block.items()})


def _shared(values: np.ndarray) -> tf.Variable:
    """The array without a copy, if it is aligned as TensorFlow needs. A mapped file always is.

    tf.data copies a captured tensor when it optimises a pipeline, but not a variable. Use it only through
    `read_value`: gathering from the variable itself makes it copy too.
    """
    aligned = values.flags.c_contiguous and not values.ctypes.data % _ALIGNMENT
    tensor = tf.experimental.dlpack.from_dlpack(lend(values).__dlpack__()) if aligned else tf.constant(values)
    return tf.Variable(tensor, trainable=False)


def _gather(windows: Windows, augmenter: Augmenter | None) -> Callable[[Element], tf.Tensor]:
    values, offsets = _shared(windows.values), tf.range(windows.window, dtype=tf.int64)[:, None]
    return lambda planned: tf.gather_nd(values.read_value(), planned["rows"][..., None, None] + offsets)


def _materialised(windows: Windows, augmenter: Augmenter | None) -> Callable[[Element], tf.Tensor]:
    copies = _gather(windows, None)({"rows": tf.constant(windows.first_rows(np.arange(len(windows))))})
    return lambda planned: tf.gather(copies, planned["indices"])


def _per_item(windows: Windows, augmenter: Augmenter | None) -> Callable[[Element], tf.Tensor]:
    values, shape = _shared(windows.values), [windows.window, windows.values.shape[1]]

    def fetch(planned: Element) -> tf.Tensor:
        def one(place: Any) -> tf.Tensor:
            row, slot = place
            x = tf.ensure_shape(values.read_value()[row : row + windows.window], shape)
            return augmenter.example(x, planned["step"], slot) if augmenter else x

        return tf.map_fn(one, (planned["rows"], tf.range(tf.size(planned["rows"]))), fn_output_signature=tf.float32)

    return fetch


def _ragged(windows: Windows, augmenter: Augmenter | None) -> Callable[[Element], tf.Tensor]:
    splits = tf.constant(
        np.union1d([0, len(windows.values)], [windows.starts, windows.starts + windows.lengths]), tf.int64
    )
    values = _shared(windows.values)

    def fetch(planned: Element) -> tf.Tensor:
        numbers = tf.searchsorted(splits, planned["rows"], side="right", out_type=tf.int64) - 1
        rows = (planned["rows"] - tf.gather(splits, numbers))[:, None] + tf.range(windows.window, dtype=tf.int64)
        series = tf.RaggedTensor.from_row_splits(values.read_value(), splits, validate=False)
        return tf.gather(tf.gather(series, numbers), rows, batch_dims=1)

    return fetch


_FETCHERS = {
    "gather": _gather,
    "batched": _gather,
    "materialised": _materialised,
    "per-item": _per_item,
    "ragged": _ragged,
}
