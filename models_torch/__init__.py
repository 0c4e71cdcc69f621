"""The PyTorch twins. Never import this package and `models_tf` in one process."""

from models_torch.convert.ported_model import load_model
from models_torch.loops.accelerate import accelerate
from models_torch.loops.scan import scan
from models_torch.twins.augment import Augmenter
from models_torch.twins.augmentation_layer import AugmentationLayer
from models_torch.twins.example_loader import as_loader
from models_torch.twins.frae_model import Frae
from models_torch.twins.landmarks import SignRecogniser
from models_torch.twins.lstm_ae import LstmAutoencoder
from models_torch.twins.pipelines import window_loader
from models_torch.twins.search_codec import SearchCodec
from models_torch.twins.siamese import Siamese

__all__ = [
    "AugmentationLayer",
    "Augmenter",
    "Frae",
    "LstmAutoencoder",
    "SearchCodec",
    "Siamese",
    "SignRecogniser",
    "accelerate",
    "as_loader",
    "load_model",
    "scan",
    "window_loader",
]
