"""The PyTorch twins. Never import this package and `models_tf` in one process."""

from models_torch.augment import Augmenter
from models_torch.frae_model import Frae
from models_torch.landmarks import SignRecogniser
from models_torch.lstm_ae import LstmAutoencoder
from models_torch.pipelines import window_loader
from models_torch.ported import load_model
from models_torch.siamese import Siamese

__all__ = ["Augmenter", "Frae", "LstmAutoencoder", "Siamese", "SignRecogniser", "load_model", "window_loader"]
