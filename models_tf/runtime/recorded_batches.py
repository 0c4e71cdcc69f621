"""The batches of a user's job in TensorFlow: replayed, or from their own pipeline."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.workloads.batch_layout import leaves
from harness.workloads.recorded_job import RecordedJob, Replay
from models_tf import compat

Element = dict[str, tf.Tensor]


class RecordedBatches:
    def __init__(self, job: RecordedJob, pipeline: Any) -> None:
        self.recording = job.recording
        self.keys = job.recording.layout.keys
        self.pipeline: Any = pipeline if job.reads_pipeline else None
        with tf.device("CPU"):
            self.replay = Replay(job, tf.constant)

    def __iter__(self) -> Iterator[Element]:
        if self.pipeline is None:
            return iter(self.replay)
        return itertools.chain(self.replay, self._own_batches())

    def _own_batches(self) -> Iterator[Element]:
        for batch in self._endless_pipeline():
            yield dict(zip(self.keys, map(_in_float32, leaves(batch)), strict=True))

    def _endless_pipeline(self) -> Any:
        if isinstance(self.pipeline, tf.data.Dataset):
            return self.pipeline.repeat()
        if isinstance(self.pipeline, keras.utils.PyDataset):
            return compat.batches_as_in_fit(self.pipeline)
        return itertools.chain.from_iterable(itertools.repeat(self.pipeline))

    def as_dataset(self) -> tf.data.Dataset:
        """Return the batches for Keras's `fit`."""
        if self.pipeline is None:
            return _replayed(self.replay)
        if isinstance(self.pipeline, tf.data.Dataset):
            return self.pipeline.repeat().map(
                lambda *batch: dict(zip(self.keys, map(_in_float32, leaves(batch)), strict=True))
            )
        (first,) = self.recording.read([0])
        signature = {}
        for key, x in first.items():  # as in Keras, the batch is free, and so is what has been seen to change
            shape = _shared_shape([shapes[key] for shapes in self.recording.shapes])
            signature[key] = tf.TensorSpec([None, *shape[1:]][: x.ndim], x.dtype)
        return tf.data.Dataset.from_generator(self._own_batches, output_signature=signature)


def _replayed(replay: Replay) -> tf.data.Dataset:
    """Return an endless dataset that slices each batch out of one flat tensor, so that no Python runs for it."""
    batches = [*replay.opening, *replay.repeated]
    columns = {}
    for key in batches[0]:
        shapes = [tuple(batch[key].shape) for batch in batches]
        ends = np.cumsum([0, *map(math.prod, shapes)], dtype=np.int64)
        with tf.device("CPU"):
            flat = tf.Variable(tf.concat([tf.reshape(batch[key], [-1]) for batch in batches], 0), trainable=False)
        columns[key] = flat, tf.constant(ends), tf.constant(np.array(shapes, np.int64)), _shared_shape(shapes)

    def fetch(number: tf.Tensor) -> Element:
        return {
            key: tf.ensure_shape(tf.reshape(flat[ends[number] : ends[number + 1]], shapes[number]), shared)
            for key, (flat, ends, shapes, shared) in columns.items()
        }

    opening = tf.data.Dataset.range(len(replay.opening))
    return opening.concatenate(tf.data.Dataset.range(len(replay.opening), len(batches)).repeat()).map(fetch)


def _shared_shape(shapes: list[tuple[int, ...]]) -> list[int | None]:
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]


def _in_float32(leaf: Any) -> tf.Tensor:
    tensor = leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf)
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.float64 else tensor
