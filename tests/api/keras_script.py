"""A Keras user's script, whose classes exist only in `__main__`. It saves what its calls return."""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import twinbench

GAIN = 3.0


class Head(keras.layers.Layer):
    def __init__(self, **named):
        super().__init__(**named)
        self.offset = 0.0
        self.dense = keras.layers.Dense(2)

    def call(self, x):
        return self.dense(x) + self.offset


def torch_model():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Linear(4, 6)
            self.last = torch.nn.Linear(6, 2)

        def forward(self, x):
            return self.last(GAIN * self.first(x).tanh()) + 0.5

    return Net(), torch.ones(5, 4)


x = np.random.default_rng(0).standard_normal((5, 4), np.float32)
layers = [keras.Input((4,)), keras.layers.Dense(6), keras.layers.Lambda(lambda h: GAIN * tf.tanh(h)), Head()]
model = keras.Sequential(layers)
model.compile("sgd", "mse")
model.train_on_batch(x, x[:, :2])
model.layers[-1].offset = 0.5

serial = tf.data.Dataset.range(64).map(lambda number: tf.sqrt(tf.cast(number, tf.float32))).batch(8).prefetch(1)
returned = {
    "report": twinbench.port((model, x), into=torch_model, out="ported"),
    "serial": twinbench.diagnose(serial),
    "imported_torch": "torch" in sys.modules,
}
np.save("kernel.npy", model.layers[0].kernel.numpy())
Path("returned.json").write_text(json.dumps(returned))
