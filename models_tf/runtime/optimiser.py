"""Keras's Adam, made to compute what torch's does."""

from typing import Any

import keras
import tensorflow as tf


class AlignedAdam(keras.optimizers.Adam):
    """Keras adds epsilon before the bias correction and torch after it. Scaling epsilon at each step removes that."""

    epsilon: Any

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        nominal = self.epsilon
        self.epsilon = nominal * tf.sqrt(1 - self.beta_2 ** tf.cast(self.iterations + 1, tf.float32))
        try:
            # An embedding's gradient lists a row once for each use, and Keras would square those before adding them.
            super().apply([tf.convert_to_tensor(gradient) for gradient in grads], trainable_variables)
        finally:
            self.epsilon = nominal
