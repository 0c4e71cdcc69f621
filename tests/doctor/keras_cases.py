"""Keras models and jobs that look like a fault and are none, and faults in their rarer forms."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

X = np.random.default_rng(0).standard_normal((64, 4), np.float32)


def job(loss, targets, *last_layers):
    model = keras.Sequential(last_layers)
    model.compile("adam", loss)
    return {"model": model, "data": tf.data.Dataset.from_tensor_slices((X, targets)).shuffle(64).batch(16)}


def column_against_a_vector():
    """Keras's own losses drop the last axis themselves."""
    return job("mse", 1e5 * X[:, 0], layers.Dense(1))


def own_loss_on_a_column():
    return job(lambda targets, y: tf.reduce_mean(tf.square(y[:, 0] - targets)), X[:, :1], layers.Dense(1))


def softmax_that_keras_looks_behind():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return job(loss, np.arange(64) % 3, layers.Dense(3, "softmax"))


def two_softmaxes():
    return job(
        tf.nn.softmax_cross_entropy_with_logits, np.eye(3, dtype="f4")[np.arange(64) % 3], layers.Dense(3, "softmax")
    )


def mean_over_the_batch():
    return keras.Sequential([layers.Dense(3), layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))]), (X,)


def sequences_then_shuffle():
    """The first batch makes sequences, which are the examples."""
    return tf.data.Dataset.range(1000).batch(10, drop_remainder=True).shuffle(100).batch(8)


def limited_steps():
    return tf.data.Dataset.range(1000).shuffle(1000).repeat().batch(10).take(30)


def small_buffer_on_mixed_rows():
    return tf.data.Dataset.from_tensor_slices((np.arange(640), np.arange(640) % 4)).shuffle(8).batch(16)


def unseeded_parallel_noise():
    return tf.data.Dataset.from_tensor_slices(X).map(lambda x: x + tf.random.normal([4]), 2).prefetch(1)


def logits_for_probabilities():
    return job("sparse_categorical_crossentropy", np.arange(64) % 3, layers.Dense(3))


def binary_logits_for_probabilities():
    return job("binary_crossentropy", np.arange(64) % 2, layers.Dense(1))


def smoothed_binary_logits():
    return job(keras.losses.BinaryCrossentropy(True, 0.1), np.arange(64) % 2, layers.Dense(1))


class Scaled(keras.Model):
    def __init__(self):
        super().__init__()
        self.frozen, self.dense = layers.Dense(4, trainable=False), layers.Dense(2)
        self.scale = tf.Variable(tf.ones(2))

    def call(self, x):
        return self.scale * self.dense(self.frozen(x))


def plain_variable():
    return Scaled(), (X,)


def dropout_that_is_told_to_train():
    x = keras.Input([4])
    return keras.Model(x, layers.Dropout(0.5)(layers.Dense(4)(x), training=True)), (X,)


def zipped(first_seed, second_seed, second=X[:, 0]):
    inputs, targets = map(tf.data.Dataset.from_tensor_slices, (X, second))
    return tf.data.Dataset.zip(inputs.shuffle(64, first_seed), targets.shuffle(64, second_seed)).batch(8)


def zip_of_two_shuffles():
    return zipped(None, None)


def zip_of_shuffles_with_one_seed():
    return zipped(3, 3)


def zip_for_mixup():
    return zipped(1, 2, X)


def bias_that_cancels():
    x, tower = keras.Input([4]), layers.Dense(3)
    return keras.Model(x, tower(x) - tower(2 * x)), (X,)


class ShortSequences(keras.Model):
    def __init__(self):
        super().__init__()
        self.gru = layers.GRU(4)

    def call(self, x):
        assert x.shape[1] <= 40, "It is timed at a length that its user never has."
        return self.gru(x)


def stock_layer_on_short_sequences():
    return ShortSequences(), (np.ones((4, 40, 4), np.float32),)


def filtered_by_place():
    return tf.data.Dataset.range(100).shuffle(100).enumerate().filter(lambda place, _: place % 5 > 0)


def filtered_by_value():
    return tf.data.Dataset.range(100).shuffle(100).enumerate().filter(lambda _, row: row % 5 > 0)


def taken_after_a_filter():
    return tf.data.Dataset.range(100).shuffle(100).filter(lambda row: row > 5).take(80)


def sorted_dicts():
    return tf.data.Dataset.from_tensor_slices({"x": X, "label": np.arange(64) // 16}).shuffle(4).batch(8)


def _float_rows():
    return tf.data.Dataset.from_tensor_slices(np.arange(128, dtype=np.float32).reshape(64, 2))


def fixed_shuffle():
    return _float_rows().shuffle(64, seed=0, reshuffle_each_iteration=False).batch(8)


def fixed_shuffle_for_a_split():
    return _float_rows().shuffle(64, seed=0, reshuffle_each_iteration=False).take(32).batch(8)


def noise_seeded_by_place():
    return _float_rows().enumerate().map(lambda at, x: x + tf.random.stateless_normal([2], [at, 0])).shuffle(64)


def cached_examples():
    from harness import make_examples
    from models_tf import as_dataset

    return as_dataset(make_examples(np.arange(99.0), 4)[0], 16).cache()
