"""`tf.data` pipelines with a problem that `twinbench doctor` finds, each beside its mended version.

twinbench doctor examples/tf_pipelines.py:frozen_random
"""

import numpy as np
import tensorflow as tf

AUTOTUNE = tf.data.AUTOTUNE
WINDOW = 14
ROWS = np.random.default_rng(0).standard_normal((2000, 8), np.float32)


def frozen_random() -> tf.data.Dataset:
    """NumPy made the random branch fast, because the choice is made only once."""

    def mirror(x: tf.Tensor) -> tf.Tensor:
        return -x if np.random.uniform() > 0.5 else x

    return tf.data.Dataset.from_tensor_slices(ROWS).map(mirror, AUTOTUNE).batch(32).prefetch(AUTOTUNE)


def frozen_random_mended() -> tf.data.Dataset:
    def mirror(x: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.random.stateless_uniform([tf.shape(x)[0], 1], [seed, 0]) > 0.5, -x, x)

    seeds = tf.data.Dataset.random(seed=1, rerandomize_each_iteration=True)
    batches = tf.data.Dataset.from_tensor_slices(ROWS).batch(32)
    return tf.data.Dataset.zip(batches, seeds).map(mirror, AUTOTUNE).prefetch(AUTOTUNE)


def repeated_epochs() -> tf.data.Dataset:
    """A seed for reproducible runs also makes every epoch's noise the same."""
    tf.random.set_seed(1)
    batches = tf.data.Dataset.from_tensor_slices(ROWS).batch(32)
    return batches.map(lambda x: x + tf.random.normal(tf.shape(x))).prefetch(AUTOTUNE)


repeated_epochs_mended = frozen_random_mended


def per_example_map() -> tf.data.Dataset:
    """Looking windows up one by one saves memory, and starves the model."""
    rows = tf.constant(ROWS)

    def windows(starts: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(lambda start: rows[start : start + WINDOW], starts, fn_output_signature=tf.float32)

    return tf.data.Dataset.range(len(ROWS) - WINDOW).batch(256).map(windows, AUTOTUNE).prefetch(AUTOTUNE)


def per_example_map_mended() -> tf.data.Dataset:
    rows = tf.constant(ROWS)
    offsets = tf.range(WINDOW, dtype=tf.int64)
    starts = tf.data.Dataset.range(len(ROWS) - WINDOW).batch(256)
    return starts.map(lambda starts: tf.gather(rows, starts[:, None] + offsets), AUTOTUNE).prefetch(AUTOTUNE)


def serial_map() -> tf.data.Dataset:
    """The map takes one example at a time, on one thread, while the model waits."""
    return tf.data.Dataset.from_tensor_slices(ROWS).map(lambda x: tf.tanh(x) * 2).batch(32)


def serial_map_mended() -> tf.data.Dataset:
    """It draws nothing, so equal epochs are no finding: a validation pipeline is meant to repeat."""
    return tf.data.Dataset.from_tensor_slices(ROWS).batch(32).map(lambda x: tf.tanh(x) * 2, AUTOTUNE).prefetch(AUTOTUNE)


def epochs_blend() -> tf.data.Dataset:
    """Some examples come twice before others have come once."""
    return tf.data.Dataset.from_tensor_slices(ROWS).repeat().shuffle(1000).batch(32)


def epochs_blend_mended() -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(ROWS).shuffle(1000).repeat().batch(32)
