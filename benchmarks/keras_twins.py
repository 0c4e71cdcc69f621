"""Our own Keras models at their default sizes, as factories."""

import keras
import numpy as np

from models_tf import lstm_autoencoder, siamese_model


def lstm_ae() -> tuple[keras.Model, tuple[np.ndarray]]:
    return lstm_autoencoder(), (np.random.default_rng(0).standard_normal((32, 14, 8), np.float32),)


def siamese() -> tuple[keras.Model, tuple[np.ndarray]]:
    return siamese_model(), (np.random.default_rng(0).integers(0, 5000, (20, 32, 2), np.int32),)
