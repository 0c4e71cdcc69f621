"""Keras models with a loop of their own. Each takes (batch, time, 4)."""

import keras
import numpy as np
import tensorflow as tf

import models_tf


class Looping(keras.Model):
    def __init__(self):
        super().__init__()
        self.cell, self.norm = keras.layers.LSTMCell(5), keras.layers.LayerNormalization()

    def step(self, state, frame):
        h, state = self.cell(frame, state)
        return state, self.norm(h)

    def call(self, x):
        state, outputs = [tf.zeros([tf.shape(x)[0], 5])] * 2, []
        for frame in tf.unstack(x, axis=1):
            state, output = self.step(state, frame)
            outputs.append(output)
        return tf.stack(outputs, 1)


class Scanned(Looping):
    def call(self, x):
        return models_tf.scan(self.step, [tf.zeros([tf.shape(x)[0], 5])] * 2, x, axis=1)[1]


class MinimalCell(keras.layers.Layer):
    state_size = 5

    def build(self, shape):
        self.kernel = self.add_weight(name="kernel", shape=(shape[-1] + 5, 5))

    def call(self, frame, states):
        h = keras.ops.tanh(keras.ops.concatenate([frame, states[0]], -1) @ self.kernel)
        return h, [h]


def _with_example(model):
    x = np.random.default_rng(0).standard_normal((5, 14, 4), np.float32)
    model(x)
    return model, (x,)


def looping():
    return _with_example(Looping())


def scanned():
    return _with_example(Scanned())


def own_cell():
    return _with_example(keras.Sequential([keras.layers.RNN(MinimalCell(), return_sequences=True)]))
