"""`window_dataset`: `tf.data` pipelines that deliver windows in the order of a plan."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from harness.data.passes import Passes
from harness.data.plan import Plan
from harness.data.store import writable_view
from harness.data.windows import Windows
from harness.workloads.contract import PER_EXAMPLE_PIPELINES, SEQUENTIAL_PIPELINES, check_pipeline
from harness.workloads.settings import PIPELINES
from models_tf.runtime.planned_dataset import (
    PREFETCHED,
    Element,
    fetched_in_groups,
    first_epoch_of,
    group_size,
    planned_blocks,
    static_batch_size,
    with_passes,
)
from models_tf.twins.augment import Augmenter
from models_tf.twins.sequential_sources import sequential_windows

_ALIGNMENT = 64

Fetch = Callable[[Element], tf.Tensor]
"""Takes a planned element, and returns its windows."""


def window_dataset(
    windows: Windows,
    plan: Plan,
    *,
    first_epoch: int = 0,
    epochs: int | None = 1,
    mode: str = "gather",
    augmenter: Augmenter | None = None,
) -> tf.data.Dataset:
    """Return a dataset of the windows, in the plan's batches.

    Each batch is a dict. It has `x` of shape (batch, window, channels), `epoch`, `step` counted from the start of epoch
    0 and, if the windows have labels, `y`.

    Each further pass over the dataset goes on with the next epochs. Its `set_epoch(n)` makes the next begin with `n`.

    Args:
        windows: The examples.
        plan: Their order and the batch size. It must be a plan for `len(windows)` examples.
        first_epoch: The epoch to start from, when resuming.
        epochs: How many epochs a pass delivers. With None there is no end.
        mode: How the windows are fetched. All modes deliver the same windows.

            - `"gather"` or `"batched"`: whole batches, from the flat array.
            - `"materialised"`: whole batches, from a copy of all windows that is made first.
            - `"per-item"`: one window at a time.
            - `"ragged"`: from a ragged tensor, which copies whole series.
            - `"timeseries"`: with Keras's `timeseries_dataset_from_array`. The plan must not shuffle.
            - `"tfrecord"` or `"tfrecord-autotune"`: from TFRecord files, serially or in parallel. The plan must not
                shuffle.
        augmenter: Applied to `x`, if given.
    """
    check_pipeline(mode, PIPELINES, windows, plan)
    passes = Passes(plan, first_epoch, epochs)
    shape = [static_batch_size(plan), windows.window, windows.values.shape[1]]
    size = group_size(plan, windows.window * windows.values[:1].nbytes)
    grouped = _FETCHERS.get(mode) is _gather and size > 1
    with tf.device("CPU"):
        labels = None if windows.labels is None else tf.constant(windows.labels)

        def batch_of(planned: Element, x: tf.Tensor, leading: Sequence[None] = ()) -> Element:
            batch = {"x": tf.ensure_shape(x, [*leading, *shape]), "epoch": planned["epoch"], "step": planned["step"]}
            return batch if labels is None else {**batch, "y": tf.gather(labels, planned["indices"])}

        def planned_batches(first_epoch: tf.Tensor | None = None) -> tf.data.Dataset:
            return planned_blocks(passes, windows.first_rows, first_epoch).flat_map(tf.data.Dataset.from_tensor_slices)

        if mode in SEQUENTIAL_PIPELINES:
            batches_from = sequential_windows(windows, plan, mode, augmenter)
            pairs = first_epoch_of(passes).flat_map(
                lambda epoch: tf.data.Dataset.zip(planned_batches(epoch), batches_from(epoch))
            )
            dataset = pairs.map(batch_of)
        elif grouped:
            fetch = _FETCHERS[mode](windows, augmenter)
            blocks = planned_blocks(passes, windows.first_rows)
            dataset = fetched_in_groups(blocks, size, lambda group: batch_of(group, fetch(group), [None]))
        else:
            fetch = _FETCHERS[mode](windows, augmenter)
            dataset = planned_batches().map(lambda planned: batch_of(planned, fetch(planned)))
        if augmenter and mode not in PER_EXAMPLE_PIPELINES:
            dataset = dataset.map(lambda batch: {**batch, "x": augmenter(batch["x"], batch["step"])})
    if epochs is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(epochs * plan.steps))
    if mode != "tfrecord":
        return with_passes(dataset if grouped else dataset.prefetch(PREFETCHED), passes)
    serial = tf.data.Options()
    serial.autotune.enabled = False  # or tf.data would parallelise the maps and add a prefetch by itself
    return with_passes(dataset.with_options(serial), passes)


def as_variable(values: np.ndarray) -> tf.Variable:
    """Return the array as a variable, without a copy if it is aligned as TensorFlow needs. A mapped file is.

    tf.data copies a captured tensor when it optimises a pipeline, but not a variable. Use it only through `read_value`:
    gathering from the variable itself makes it copy too.
    """
    aligned = values.flags.c_contiguous and not values.ctypes.data % _ALIGNMENT
    tensor = tf.experimental.dlpack.from_dlpack(writable_view(values).__dlpack__()) if aligned else tf.constant(values)
    return tf.Variable(tensor, trainable=False)


def _gather(windows: Windows, augmenter: Augmenter | None) -> Fetch:
    """Return a function that gathers windows from the flat array."""
    values = as_variable(windows.values)
    offsets = tf.range(windows.window, dtype=tf.int64)[:, None]
    return lambda planned: tf.gather_nd(values.read_value(), planned["rows"][..., None, None] + offsets)


def _materialised(windows: Windows, augmenter: Augmenter | None) -> Fetch:
    """Copy all windows now, and return a function that gathers from the copies."""
    gather = _gather(windows, None)
    all_rows = tf.constant(windows.first_rows(np.arange(len(windows))))
    copies = gather({"rows": all_rows})
    return lambda planned: tf.gather(copies, planned["indices"])


def _per_item(windows: Windows, augmenter: Augmenter | None) -> Fetch:
    """Return a function that slices and augments one window at a time."""
    values = as_variable(windows.values)
    shape = [windows.window, windows.values.shape[1]]

    def fetch(planned: Element) -> tf.Tensor:
        def one(place: Any) -> tf.Tensor:
            row, slot = place
            x = tf.ensure_shape(values.read_value()[row : row + windows.window], shape)
            return augmenter.example(x, planned["step"], slot) if augmenter else x

        return tf.map_fn(one, (planned["rows"], tf.range(tf.size(planned["rows"]))), fn_output_signature=tf.float32)

    return fetch


def _ragged(windows: Windows, augmenter: Augmenter | None) -> Fetch:
    """Return a function that gathers each window's whole series from a ragged tensor, and then the window from that."""
    boundaries = np.union1d([0, len(windows.values)], [windows.starts, windows.starts + windows.lengths])
    splits = tf.constant(boundaries, tf.int64)
    values = as_variable(windows.values)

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
