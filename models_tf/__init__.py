"""The TensorFlow twins. Never import this package and `models_torch` in one process."""

from models_tf.loops.scan import scan
from models_tf.twins.augment import Augmenter
from models_tf.twins.augmentation_layer import AugmentationLayer
from models_tf.twins.example_dataset import as_dataset
from models_tf.twins.frae_model import Frae
from models_tf.twins.landmarks import sign_recogniser
from models_tf.twins.lstm_ae import lstm_autoencoder
from models_tf.twins.pipelines import window_dataset
from models_tf.twins.search_codec import SearchCodec
from models_tf.twins.siamese import siamese_model

__all__ = [
    "AugmentationLayer",
    "Augmenter",
    "Frae",
    "SearchCodec",
    "as_dataset",
    "lstm_autoencoder",
    "scan",
    "siamese_model",
    "sign_recogniser",
    "window_dataset",
]
