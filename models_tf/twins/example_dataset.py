"""`as_dataset`: a `tf.data.Dataset` of `(inputs, targets)`, for the examples that `make_examples` makes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from harness.data.passes import Passes
from harness.data.series_examples import SeriesExamples, check_examples
from harness.data.windows import PaddedWindows
from models_tf.runtime.planned_dataset import (
    PREFETCHED,
    Element,
    fetched_in_groups,
    group_size,
    planned_blocks,
    static_batch_size,
    with_passes,
)
from models_tf.twins.augment import Augmenter
from models_tf.twins.pipelines import as_variable


def as_dataset(
    examples: SeriesExamples,
    batch_size: int = 32,
    *,
    shuffle: bool | None = None,
    bucket: bool = False,
    drop_last: bool = False,
    seed: int = 0,
) -> tf.data.Dataset:
    """Return a dataset of `(inputs, targets)`. If the examples are padded, the inputs are `(values, mask)`.

    Each pass over it is the next epoch, with its own order and augmentation. Its `set_epoch(n)` makes the next pass
    epoch `n`. `models_torch.as_loader` gives the same batches.

    Args:
        examples: One of the parts that `make_examples` returns.
        batch_size: How many examples a batch holds.
        shuffle: Whether each epoch has a new order. By default the training part has, and any other stays in order.
        bucket: Whether shuffled batches hold examples of similar lengths, so that they need less padding.
        drop_last: Whether to leave out the smaller batch at the end of an epoch.
        seed: Fixes the order and the augmentation.
    """
    check_examples(examples)
    windows = examples.windows
    plan = examples.plan(batch_size, shuffle, bucket, drop_last, seed)
    passes = Passes(plan)
    size = group_size(plan, windows.window * windows.values[:1].nbytes)
    with tf.device("CPU"):
        blocks = planned_blocks(passes, windows.first_rows)
        fetch = _padded(examples) if examples.has_mask else _whole(examples)
        if size > 1 and not examples.has_mask:
            batches = fetched_in_groups(blocks, size, fetch)
        else:
            batches = blocks.flat_map(tf.data.Dataset.from_tensor_slices).map(fetch)
        pairs = batches.map(_as_pair(examples, static_batch_size(plan), seed), tf.data.AUTOTUNE)
    return with_passes(pairs.apply(tf.data.experimental.assert_cardinality(plan.steps)).prefetch(PREFETCHED), passes)


def _whole(examples: SeriesExamples) -> Callable[[Element], Element]:
    """Return a function that gathers the inputs and targets of a planned batch, or of a group of batches."""
    values = as_variable(examples.windows.values)
    offsets = tf.range(examples.windows.window, dtype=tf.int64)[:, None]
    labels = None if examples.windows.labels is None else as_variable(examples.windows.labels)

    def fetch(planned: Element) -> Element:
        rows = planned["rows"][..., None, None]
        batch = {"x": tf.gather_nd(values.read_value(), rows + offsets[: examples.window]), "step": planned["step"]}
        if examples.horizon:
            future = tf.gather_nd(values.read_value(), rows + offsets[examples.window :])
            batch["y"] = tf.gather(future, examples.target_channels, axis=-1)
        elif labels is not None:
            batch["y"] = tf.gather(labels.read_value(), planned["indices"])
        return batch

    return fetch


def _padded(examples: SeriesExamples) -> Callable[[Element], Element]:
    """Return a function that gathers a planned batch, padded to its longest example or to the window."""
    windows = examples.windows
    assert isinstance(windows, PaddedWindows)
    values = as_variable(windows.values)
    all_lengths = tf.constant(windows.own_lengths, tf.int64)
    labels = None if windows.labels is None else tf.constant(windows.labels)

    def fetch(planned: Element) -> Element:
        lengths = tf.gather(all_lengths, planned["indices"])[:, None]
        offsets = tf.range(examples.recipe.window or tf.reduce_max(lengths), dtype=tf.int64)
        mask = offsets < lengths
        x = tf.gather(values.read_value(), planned["rows"][:, None] + tf.minimum(offsets, lengths - 1))
        batch = {"x": tf.where(mask[..., None], x, 0.0), "mask": mask, "step": planned["step"]}
        return batch if labels is None else {**batch, "y": tf.gather(labels, planned["indices"])}

    return fetch


def _as_pair(examples: SeriesExamples, batch_size: int | None, seed: int) -> Callable[[Element], Any]:
    """Return a function that augments a gathered batch, and puts 0 for its undetected points."""
    augmenter = Augmenter(examples.augmentation, seed) if examples.augmentation else None
    frames = examples.recipe.window if examples.has_mask else examples.window

    def finish(batch: Element) -> Any:
        x, mask = batch["x"], batch.get("mask")
        if augmenter:
            x = augmenter(x, batch["step"], mask)
        if examples.fills_undetected:
            x = tf.where(tf.math.is_nan(x), 0.0, x)
        x = tf.ensure_shape(x, [batch_size, frames, len(examples.columns)])
        return (x if mask is None else (x, tf.ensure_shape(mask, [batch_size, frames]))), batch.get("y", x)

    return finish
