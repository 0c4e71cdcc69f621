"""The pipelines that can only read in stored order: TFRecord files, and Keras's own windowing."""

import atexit
import contextlib
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from harness.data.plan import Plan
from harness.data.windows import Windows
from harness.errors import Unavailable
from harness.scratch import scratch_folder
from models_tf.twins.augment import Augmenter

_SHARDS = 4
_MAX_TIMESERIES = 200


def sequential_windows(
    windows: Windows, plan: Plan, mode: str, augmenter: Augmenter | None
) -> Callable[[tf.Tensor], tf.data.Dataset]:
    """Return a function from an epoch to the endless dataset of an unshuffled plan's `x`, from that epoch on."""
    parallel = tf.data.AUTOTUNE if mode == "tfrecord-autotune" else None
    one_pass = _timeseries(windows) if mode == "timeseries" else _records(windows, parallel)
    epoch_size = plan.epoch_examples

    def step_of(position: tf.Tensor) -> tf.Tensor:
        return position // epoch_size * plan.steps + position % epoch_size // plan.batch_size

    def batch_size_of(step: tf.Tensor) -> tf.Tensor:
        left_in_epoch = epoch_size - step % plan.steps * plan.batch_size
        return tf.minimum(tf.constant(plan.batch_size, tf.int64), left_in_epoch)

    def parsed(position: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
        raw = tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature([], tf.string)})["x"]
        x = tf.reshape(tf.io.decode_raw(raw, tf.float32), [windows.window, windows.values.shape[1]])
        if augmenter is None:
            return x
        return augmenter.example(x, step_of(position), slot=position % epoch_size % plan.batch_size)

    def batches_from(first_epoch: tf.Tensor) -> tf.data.Dataset:
        first_position = first_epoch * epoch_size
        if plan.steps_per_epoch:
            stream = one_pass.repeat().skip(first_position % len(windows))
        else:
            stream = one_pass.take(epoch_size).repeat()
        if mode != "timeseries":
            stream = stream.enumerate(first_position).map(parsed, num_parallel_calls=parallel)
        if plan.equal_batches:
            return stream.batch(plan.batch_size)
        # Each epoch ends on its own smaller batch.
        return stream.enumerate().group_by_window(
            key_func=lambda position, _: step_of(position),
            reduce_func=lambda _, members: members.map(lambda _, x: x).batch(plan.batch_size),
            window_size_func=batch_size_of,
        )

    return batches_from


def _timeseries(windows: Windows) -> tf.data.Dataset:
    """Return one pass over the windows, as Keras's `timeseries_dataset_from_array` cuts them."""
    usable = np.flatnonzero(windows.counts)
    if len(usable) > _MAX_TIMESERIES:
        raise Unavailable(
            f"'timeseries' builds a dataset for each series, and takes {_MAX_TIMESERIES} at most. Use 'gather'."
        )
    datasets = [
        keras.utils.timeseries_dataset_from_array(
            windows.values[start : start + length], None, windows.window, windows.stride, batch_size=None
        )
        for start, length in zip(windows.starts[usable], windows.lengths[usable], strict=True)
    ]
    return tf.data.Dataset.from_tensor_slices(datasets).flat_map(lambda dataset: dataset)


def _records(windows: Windows, parallel: int | None) -> tf.data.Dataset:
    """Write the windows to TFRecord files that last as long as this process, and return one pass over them.

    Examples are dealt to the files in turn, so reading the files in turn restores their order.
    """
    lifetime = contextlib.ExitStack()
    atexit.register(lifetime.close)
    folder = lifetime.enter_context(scratch_folder())
    paths = [str(Path(folder, f"{shard}.tfrecord.gz")) for shard in range(min(_SHARDS, len(windows)))]
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(tf.io.TFRecordWriter(path, "GZIP")) for path in paths]
        for index in range(len(windows)):
            raw = tf.train.BytesList(value=[windows.take(np.array([index]))["x"].tobytes()])
            example = tf.train.Example(features=tf.train.Features(feature={"x": tf.train.Feature(bytes_list=raw)}))
            writers[index % len(writers)].write(example.SerializeToString())
    return tf.data.Dataset.from_tensor_slices(paths).interleave(
        lambda path: tf.data.TFRecordDataset(path, "GZIP"), len(paths), num_parallel_calls=parallel, deterministic=True
    )
