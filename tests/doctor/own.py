"""twinbench's own models and pipelines as factories, and files that misbehave."""

import importlib
import time

import numpy as np

from harness import Augmentation, Plan, Windows
from harness.data.store import equal_series

SERIES = (np.random.default_rng(0).standard_normal((8, 40, 8), np.float32),)
INPUTS = {
    "frae": SERIES,
    "lstm_ae": SERIES,
    "landmarks": (np.random.default_rng(0).random((2, 64, 162), np.float32),),
    "siamese": (np.random.default_rng(0).integers(5000, size=(2, 32, 2), dtype=np.int32),),
}
BUILDERS = {
    "tf": {"frae": "Frae", "lstm_ae": "lstm_autoencoder", "landmarks": "sign_recogniser", "siamese": "siamese_model"},
    "torch": {"frae": "Frae", "lstm_ae": "LstmAutoencoder", "landmarks": "SignRecogniser", "siamese": "Siamese"},
}


def model(framework, name):
    return lambda: (getattr(importlib.import_module(f"models_{framework}"), BUILDERS[framework][name])(), INPUTS[name])


def pipeline(framework, function, **options):
    def factory():
        twins = importlib.import_module(f"models_{framework}")
        store = equal_series(SERIES[0], list("abcdefgh"))
        windows = Windows.over(store, 5, 1)
        augmenter = twins.Augmenter(Augmentation(["noise"], store.columns))
        return getattr(twins, function)(windows, Plan(len(windows), 16), epochs=2, augmenter=augmenter, **options)

    return factory


globals().update({f"{framework}_{name}": model(framework, name) for framework in BUILDERS for name in INPUTS})
tf_pipeline = pipeline("tf", "window_dataset")
torch_pipeline = pipeline("torch", "window_loader", workers=2)


def tf_serial_map_over_batches():
    import tensorflow as tf

    return tf.data.Dataset.range(64).batch(8).map(lambda x: x + 1).prefetch(1)


def tf_cached_noise():
    import tensorflow as tf

    noisy = tf.data.Dataset.range(64).batch(8).map(lambda x: tf.random.normal(tf.shape(x)), 2)
    return noisy.cache().repeat().prefetch(1)


def tf_seeded_noise():
    import tensorflow as tf

    return tf.data.Dataset.range(64).map(lambda x: tf.random.stateless_normal([2], [x, 0]), 2).prefetch(1)


def tf_loop_of_one_length():
    import keras

    class Loop(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(1)

        def call(self, x):
            frames = keras.ops.reshape(x, [x.shape[0], 64, 1])
            return sum(self.dense(frames[:, time]) for time in range(64))

    return Loop(), (np.ones((2, 64), np.float32),)


def raises():
    return {}["missing"]


def hangs():
    time.sleep(600)


def returns_a_number():
    return 3


def fails_when_run():
    import torch

    class Narrow(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x[..., :3])

    return Narrow(8, 8), SERIES
