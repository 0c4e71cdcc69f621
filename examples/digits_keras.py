"""A whole training job in Keras: a GRU reads scikit-learn's digits row by row. digits_torch.py is its twin."""

from typing import Any

import keras
import tensorflow as tf
from keras import layers
from sklearn.datasets import load_digits

TRAINING_EXAMPLES = 1472


def _examples(part: slice) -> tf.data.Dataset:
    digits = load_digits()
    return tf.data.Dataset.from_tensor_slices(((digits.images[part] / 16).astype("float32"), digits.target[part]))


def pipeline() -> tf.data.Dataset:
    return _examples(slice(TRAINING_EXAMPLES)).shuffle(TRAINING_EXAMPLES).batch(64).prefetch(2)


def job() -> dict[str, Any]:
    model = keras.Sequential([keras.Input((8, 8)), layers.GRU(64), layers.Dropout(0.1), layers.Dense(10, "softmax")])
    rate = keras.optimizers.schedules.ExponentialDecay(0.01, 1, 0.999)
    model.compile(keras.optimizers.AdamW(rate, 0.01, global_clipnorm=1.0), "sparse_categorical_crossentropy")
    return {"model": model, "data": pipeline(), "validation": _examples(slice(TRAINING_EXAMPLES, None)).batch(64)}
