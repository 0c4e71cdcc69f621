"""The TensorFlow twins. Never import this package and `models_torch` in one process."""

from models_tf.augment import Augmenter
from models_tf.frae_model import Frae
from models_tf.pipelines import window_dataset

__all__ = ["Augmenter", "Frae", "window_dataset"]
