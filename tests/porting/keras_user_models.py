"""Keras models as users write them, and some that cannot be ported."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def _noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class Echo(keras.Model):
    """A Python loop, whose step changes at a frame if one is given."""

    def __init__(self, reset_at=None):
        super().__init__()
        self.reset_at = reset_at
        self.mix = layers.Dense(3, "tanh", kernel_initializer="random_normal", name="mix")

    def call(self, x):
        state, outputs = tf.zeros((tf.shape(x)[0], 3)), []
        for step in range(x.shape[1]):
            if step == self.reset_at:
                state = state * 0.0
            state = 0.5 * state + self.mix(tf.concat([x[:, step], state], -1))
            outputs.append(state)
        return tf.stack(outputs, 1)


def python_loop():
    return Echo(), (_noise(2, 16, 2),)


def long_loop():
    return Echo(), (_noise(16, 2000, 2),)


def resetting_loop():
    return Echo(reset_at=60), (_noise(2, 16, 2),)


def classifier():
    """Its base is frozen, and one of its norms is used twice."""
    base = keras.Sequential([layers.Conv2D(4, 3, 2, "same", name="stem"), layers.BatchNormalization(name="stem_norm")])
    base.trainable = False
    image = keras.Input((None, None, 3), name="image")
    h = layers.Conv2D(4, 3, padding="same", use_bias=False, name="body")(layers.ReLU()(base(image)))
    h = layers.BatchNormalization(momentum=0.9, name="body_norm")(h)
    gate = layers.Conv2D(4, 1, activation="sigmoid", name="gate")(layers.GlobalAveragePooling2D(keepdims=True)(h))
    h = layers.Dropout(0.25, name="drop")(layers.GlobalMaxPooling2D()(h * gate))
    return keras.Model(image, layers.Dense(2, name="head")(h)), (_noise(4, 9, 8, 3),)


def tagger():
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    h = layers.Embedding(30, 4, mask_zero=True)(tokens)
    h = layers.BatchNormalization()(layers.MultiHeadAttention(2, 3, use_bias=False)(h, h))
    h = layers.GRU(3, dropout=0.1)(layers.Bidirectional(layers.LSTM(3, return_sequences=True))(h))
    return keras.Model(tokens, layers.Dense(2)(h)), (np.random.default_rng(0).integers(0, 5, (4, 7), np.int32),)


def awkward_names():
    x = keras.Input((3,), name="class")
    h = layers.Dense(2, name="os.system")(layers.Dense(2, name="forward")(layers.Dense(2, name="2nd")(x)))
    return keras.Model(x, h), (_noise(2, 3),)


class Jitter(layers.Layer):
    def call(self, x, training=False):
        if training:
            x = x + tf.random.normal(tf.shape(x))
        return x


def noisy_in_training():
    parts = [Jitter(), layers.GaussianNoise(0.1, name="noise"), layers.Dense(2, kernel_regularizer="l2")]
    return keras.Sequential([keras.Input((3,)), *parts]), (_noise(2, 3),)


class Unportable(keras.Model):
    def call(self, x):
        special = tf.math.lgamma(ops.abs(x) + 1)
        unique, _ = tf.unique(tf.reshape(x, [-1]))
        (halved,) = tf.while_loop(lambda y: tf.reduce_max(y) > 0.5, lambda y: [y / 2], [ops.tanh(x)])
        return special + unique[0] + halved


def unportable():
    return Unportable(), (_noise(2, 3),)


def stateful():
    return keras.Sequential([keras.Input(batch_shape=(2, 4, 3)), layers.GRU(2, stateful=True)]), (_noise(2, 4, 3),)


def mixed_precision():
    keras.config.set_dtype_policy("mixed_float16")
    return keras.Sequential([keras.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(2)]), (_noise(2, 3),)


class Forecaster(keras.Model):
    """Warms its cell up in a layer, and then steps it alone. It reads its batch size as a number."""

    def __init__(self):
        super().__init__()
        self.warm_up = layers.RNN(layers.LSTMCell(4), return_state=True)
        self.head = layers.Dense(2)

    def call(self, x):
        output, *states = self.warm_up(x)
        forecasts = [self.head(output)]
        for _ in range(11):
            output, states = self.warm_up.cell(forecasts[-1], states)
            forecasts.append(self.head(output))
        return tf.reshape(tf.stack(forecasts, 1), (x.shape[0] * 2, 12))


def forecaster():
    return Forecaster(), (_noise(3, 5, 2),)
