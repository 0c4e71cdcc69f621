"""The PyTorch twins. Never import this package and `models_tf` in one process."""

from models_torch.augment import Augmenter
from models_torch.frae_model import Frae
from models_torch.pipelines import window_loader

__all__ = ["Augmenter", "Frae", "window_loader"]
