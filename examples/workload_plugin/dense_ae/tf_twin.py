"""The model in Keras."""

import keras
import tensorflow as tf

from dense_ae.description import DenseAeSettings
from twinbench.plugin import Twin


def twin(settings: DenseAeSettings, mode: str) -> Twin:
    """Return the model and its loss. They are the same in every mode."""
    x = keras.Input((None, settings.channels))
    code = keras.layers.Dense(settings.latent, "tanh", name="encoder")(x)
    outputs = keras.layers.Dense(settings.channels, name="decoder")(code)
    return Twin(keras.Model(x, outputs), squared_error)


def squared_error(outputs: tf.Tensor, batch: dict[str, tf.Tensor]) -> tf.Tensor:
    return tf.reduce_mean(tf.square(outputs - batch["x"]))
