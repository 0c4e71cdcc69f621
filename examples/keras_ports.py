"""Keras models to port and compare.

twinbench port examples/keras_ports.py:tagger --dynamic batch,time
"""

import keras
import numpy as np
from keras import layers

Returned = tuple[keras.Model, tuple[np.ndarray]]


def classifier() -> Returned:
    """Sorts images of any size into five classes."""
    image = keras.Input((None, None, 3), name="image")
    h = layers.Conv2D(8, 3, padding="same", name="stem")(image)
    h = layers.ReLU()(layers.BatchNormalization(name="norm")(h))
    logits = layers.Dense(5, name="head")(layers.GlobalAveragePooling2D()(h))
    return keras.Model(image, logits), (np.random.default_rng(0).random((16, 12, 12, 3), np.float32),)


def tagger() -> Returned:
    """Gives each token one of nine tags. Token 0 is padding."""
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    h = layers.Embedding(1000, 32, mask_zero=True, name="words")(tokens)
    h = layers.Bidirectional(layers.LSTM(32, return_sequences=True), name="context")(h)
    logits = layers.Dense(9, name="tags")(h)
    return keras.Model(tokens, logits), (np.random.default_rng(0).integers(1, 1000, (16, 40), np.int32),)
