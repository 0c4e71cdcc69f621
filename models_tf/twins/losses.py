"""The workloads' losses. Each takes the model's outputs and the batch, and returns a mean over the batch."""

import tensorflow as tf

from harness.workloads.builtin.landmarks.description import NO_LABEL
from harness.workloads.builtin.siamese.description import MARGIN


def squared_error(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.reduce_mean(tf.square(outputs - batch["x"]))


def cross_entropy(logits: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(batch["y"], logits))


def ctc(logits: tf.Tensor, batch: dict[str, tf.Tensor], native: bool = True) -> tf.Tensor:
    """Return the CTC loss, with the last symbol as the blank.

    With `native`, the labels are made sparse, which selects TensorFlow's native kernel. XLA cannot compile that, and
    needs dense labels, which select a loop of ordinary ops.
    """
    labels = tf.cast(batch["y"], tf.int32)
    given = labels != NO_LABEL
    frames = tf.fill(tf.shape(logits)[:1], tf.shape(logits)[1])
    if native:
        places = tf.where(given)
        labels = tf.SparseTensor(places, tf.gather_nd(labels, places), tf.shape(labels, tf.int64))
        counts = None
    else:
        labels = tf.maximum(labels, 0)
        counts = tf.reduce_sum(tf.cast(given, tf.int32), 1)
    return tf.reduce_mean(tf.nn.ctc_loss(labels, logits, counts, frames, logits_time_major=False, blank_index=-1))


def contrastive(energy: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    """Return a loss that draws pairs with the same label together, and pushes others out to the margin."""
    return tf.reduce_mean(batch["y"] * energy + (1 - batch["y"]) * tf.nn.relu(MARGIN - energy))
