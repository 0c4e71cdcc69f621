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
