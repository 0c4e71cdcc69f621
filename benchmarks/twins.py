"""Our own torch models at their default sizes, as factories."""

import torch
from torch import Tensor, nn

from models_torch import LstmAutoencoder, Siamese


def lstm_ae() -> tuple[nn.Module, tuple[Tensor]]:
    return LstmAutoencoder(), (torch.randn(32, 14, 8),)


def siamese() -> tuple[nn.Module, tuple[Tensor]]:
    return Siamese(), (torch.randint(5000, (20, 32, 2)),)
