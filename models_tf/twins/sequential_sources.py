"""Sources that can only be read in stored order: TFRecord files, and Keras's own windowing."""

import atexit
import contextlib
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from harness.data.plan import Plan
from harness.data.windows import Windows
from harness.errors import Unavailable
from harness.files import scratch_folder
from models_tf.twins.augment import Augmenter

_SHARDS = 4
_MAX_TIMESERIES = 200


def sequential_windows(
    windows: Windows, plan: Plan, first_epoch: int, mode: str, augmenter: Augmenter | None
) -> tf.data.Dataset:
    """The `x` of each batch of an unshuffled plan, from the start of an epoch on."""
    parallel = tf.data.AUTOTUNE if mode == "tfrecord-autotune" else None
    one_pass = _timeseries(windows) if mode == "timeseries" else _records(windows, parallel)
    size, first = plan.epoch_examples, first_epoch * plan.epoch_examples
    stream = one_pass.repeat().skip(first % len(windows)) if plan.steps_per_epoch else one_pass.take(size).repeat()

    def parsed(position: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
        raw = tf.io.parse_single_example(record, {"x": tf.io.FixedLenFeature([], tf.string)})["x"]
        x = tf.reshape(tf.io.decode_raw(raw, tf.float32), [windows.window, windows.values.shape[1]])
        step = position // size * plan.steps + position % size // plan.batch_size
        return augmenter.example(x, step, position % size % plan.batch_size) if augmenter else x

    if mode != "timeseries":
        stream = stream.enumerate(first).map(parsed, num_parallel_calls=parallel)
    if plan.equal_batches:
        return stream.batch(plan.batch_size)
    # Each epoch ends on its own smaller batch.
    return stream.enumerate().group_by_window(
        lambda position, _: position // size * plan.steps + position % size // plan.batch_size,
        lambda _, members: members.map(lambda _, x: x).batch(plan.batch_size),
        window_size_func=lambda step: tf.minimum(
            tf.constant(plan.batch_size, tf.int64), size - step % plan.steps * plan.batch_size
        ),
    )


def _timeseries(windows: Windows) -> tf.data.Dataset:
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
    """Examples are dealt to the shards in turn, so reading the shards in turn restores their order."""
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
