"""`AugmentationLayer`: augmentation as a Keras layer inside a model."""

from typing import Any

import keras
import tensorflow as tf

from harness.data.augmentation import Augmentation
from models_tf.twins.augment import Augmenter


@keras.saving.register_keras_serializable("twinbench")
class AugmentationLayer(keras.layers.Layer):
    """Augments batches of shape (batch, time, channels) in training, and returns them as they are otherwise.

    It counts its calls in the weight `steps`, which is saved with the model. Its random numbers depend on that count
    and the seed alone. Import `models_tf` before you load a model that has this layer.

    An undetected landmark is NaN, or 0 on all axes. The layer blanks points with NaN if the batch holds one, and else
    with 0.

    Args:
        augmentation: What to apply, and how strongly.
        seed: Fixes the random numbers.
        options: Those of any Keras layer, such as `name`.
    """

    def __init__(self, augmentation: Augmentation, seed: int = 0, **options: Any) -> None:
        super().__init__(**options)
        self.supports_masking = True
        self.seed = seed
        self.is_enabled = True
        """Parity turns it off, as it does dropout."""
        self.augmenter = Augmenter(augmentation, seed)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.augmenter.spec.check_batch(tuple(input_shape))
        self.steps = self.add_weight(
            name="steps",
            shape=(),
            dtype="int64",
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
        )

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def call(self, x: tf.Tensor, mask: tf.Tensor | None = None, training: bool | None = None) -> tf.Tensor:
        """Return the batch augmented. A `mask` of (batch, time) is false at the padding after each example."""
        if not (self.is_enabled and training):
            return x
        spec = self.augmenter.spec
        step = tf.convert_to_tensor(self.steps)
        self.steps.assign(step + 1)
        values = tf.cast(x, tf.float32)
        mask = None if mask is None else tf.cast(mask, tf.bool)
        if spec.points:
            points = tf.reshape(values, [-1, spec.axes])
            marked = tf.where(tf.reduce_all(points == 0, -1, keepdims=True), spec.blank, points)
            augmented = self.augmenter(tf.ensure_shape(tf.reshape(marked, tf.shape(x)), x.shape), step, mask)
            augmented = tf.where(tf.math.is_nan(augmented) & ~tf.reduce_any(tf.math.is_nan(values)), 0.0, augmented)
        else:
            augmented = self.augmenter(values, step, mask)
        return tf.ensure_shape(tf.cast(augmented, x.dtype), x.shape)

    def get_config(self) -> dict[str, Any]:
        spec = self.augmenter.spec
        return {**super().get_config(), "wanted": spec.wanted, "columns": spec.columns, "seed": self.seed}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AugmentationLayer":
        options = dict(config)
        return cls(Augmentation(options.pop("wanted"), options.pop("columns")), **options)
