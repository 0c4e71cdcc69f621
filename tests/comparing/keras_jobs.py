"""Whole jobs and bare pipelines as Keras users write them. torch_jobs.py has the twins of several."""

import keras
import numpy as np
import tensorflow as tf
from job_data import labelled, tokens_of_many_lengths
from keras import layers


def pipeline():
    return tf.data.Dataset.from_tensor_slices(labelled()).shuffle(48).batch(8)


def classifier():
    """It leaves every default alone, ends in a softmax, and takes one-hot labels."""
    parts = [layers.Conv1D(4, 3, strides=2, padding="same"), layers.BatchNormalization(), layers.ReLU()]
    parts += [layers.LSTM(5, return_sequences=True), layers.Flatten(), layers.Dropout(0.2), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((8, 3)), *parts])
    rate = keras.optimizers.schedules.CosineDecay(1e-2, 200)
    optimizer = keras.optimizers.AdamW(rate, weight_decay=0.05, global_clipnorm=0.5)
    model.compile(optimizer, keras.losses.CategoricalCrossentropy(label_smoothing=0.1), metrics=["accuracy"])
    return {"model": model, "data": pipeline().map(lambda x, y: (x, tf.one_hot(y, 3)))}


class Sentences(keras.utils.PyDataset):
    def __init__(self):
        super().__init__()
        self.batches = tokens_of_many_lengths()

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, index):
        tokens, tags = self.batches[index]
        return tokens, tags, np.linspace(0.5, 1.5, tokens.size).reshape(tokens.shape)


def tagger():
    """A mask, sample weights and a regulariser all reach its loss."""
    tokens = keras.Input((None,), dtype="int64")
    hidden = layers.Dense(5, "tanh", kernel_regularizer="l2")(layers.Embedding(12, 4, mask_zero=True)(tokens))
    model = keras.Model(tokens, layers.Dense(4, "softmax")(hidden))
    model.compile(keras.optimizers.RMSprop(clipnorm=0.1), "sparse_categorical_crossentropy")
    return {"model": model, "data": Sentences()}


def two_heads():
    first, second = keras.Input((8, 3), name="series"), keras.Input((2,), name="extra")
    hidden = layers.Concatenate()([layers.Flatten()(first), second])
    outputs = {"sign": layers.Dense(1, "sigmoid")(hidden), "level": layers.Dense(2)(hidden)}
    model = keras.Model({"series": first, "extra": second}, outputs)
    model.compile("adagrad", {"sign": "binary_crossentropy", "level": "huber"}, {"sign": 2.0, "level": 0.5})
    x, y = labelled()
    return {"model": model, "data": ({"series": x, "extra": x[:, 0, :2]}, {"sign": y > 0, "level": x[:, 1, :2]})}


def transcriber():
    model, (x, y) = keras.Sequential([keras.Input((8, 3)), layers.Dense(4)]), labelled()
    model.compile("sgd", keras.losses.CTC())
    return {"model": model, "data": (x, np.stack([y + 1, 3 - y], 1))}


class _OwnStep(keras.Sequential):
    def train_step(self, data):
        return {}


def with_own_step():
    return {"model": _OwnStep([keras.Input((8, 3)), layers.Dense(3)]), "data": pipeline()}
