"""One model written by hand in both frameworks, and Keras versions with a slip."""

import numpy as np


def in_torch():
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            self.depthwise, self.flat = nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.Linear(8 * 3 * 4, 12)
            self.gru = nn.GRU(4, 3, 2, batch_first=True, bidirectional=True)
            self.attention, self.lstm = nn.MultiheadAttention(6, 2, batch_first=True), nn.LSTM(6, 2, batch_first=True)
            self.stem[1].running_var.uniform_(1e-3, 1e-2)

        def forward(self, x):
            h = self.gru(self.flat(self.depthwise(self.stem(x)).flatten(1)).tanh().view(-1, 3, 4))[0]
            return self.lstm(self.attention(h, h, h)[0])[0][:, -1]

    return Model(), (torch.randn(2, 2, 6, 8),)


def in_keras(epsilon=1e-5, padded=True, activation="tanh", filters=4):
    import keras
    from keras import layers

    x = keras.Input((6, 8, 2))
    h = layers.Conv2D(filters, 3, 2, "valid" if padded else "same", name="stem")(
        layers.ZeroPadding2D(1)(x) if padded else x
    )
    h = layers.ReLU()(layers.BatchNormalization(momentum=0.9, epsilon=epsilon, name="norm")(h))
    h = layers.Flatten()(layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)(h))
    h = layers.Reshape((3, 4))(layers.Dense(12, activation, name="flat")(h))
    for _ in range(2):
        h = layers.Bidirectional(layers.GRU(3, return_sequences=True))(h)
    model = keras.Model(x, layers.LSTM(2)(layers.MultiHeadAttention(2, 3)(h, h)))
    return model, (np.random.default_rng(0).standard_normal((1, 6, 8, 2), np.float32),)


def keras_epsilon():
    return in_keras(epsilon=1e-3)


def keras_padding():
    return in_keras(padded=False)


def keras_activation():
    return in_keras(activation="relu")


def keras_wider():
    return in_keras(filters=5)


def scaled_in_torch():
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("std", torch.rand(3) + 1)
            self.register_buffer("mean", torch.randn(3))
            self.register_buffer("offsets", torch.randn(2))
            self.head = nn.Linear(3, 2)

        def forward(self, x):
            return self.head((x - self.mean) / self.std) + self.offsets

    return Model(), (torch.randn(4, 3),)


def scaled_in_keras():
    import keras

    class Shift(keras.Layer):
        def build(self, shape):
            self.table = self.add_weight((1, 2), "random_normal", trainable=False)

        def call(self, x):
            return x + self.table

    x = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    scaling = keras.layers.Normalization()
    scaling.adapt(3 * x + 1)
    return keras.Sequential([keras.Input((3,)), scaling, keras.layers.Dense(2), Shift()]), (x,)


def tokens_in_torch():
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.memory = nn.Embedding(900, 2), nn.GRU(2, 3, batch_first=True)

        def forward(self, x):
            return self.memory(self.words(x))[0][:, -1]

    return Model(), (torch.randint(1, 900, (2, 4)),)


def tokens_in_keras():
    """It skips token 0, which neither example has."""
    import keras

    layers = [keras.Input((4,), dtype="int32"), keras.layers.Embedding(900, 2, mask_zero=True), keras.layers.GRU(3)]
    return keras.Sequential(layers), (np.ones((2, 4), np.int32),)


def strided_in_torch():
    import torch

    return torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3, stride=2, padding=1)), (torch.randn(2, 2, 9),)


def strided_in_keras():
    """It pads as torch does only at odd lengths."""
    import keras

    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Conv1D(3, 3, strides=2, padding="same")])
    return model, (np.ones((2, 9, 2), np.float32),)
