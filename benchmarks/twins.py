"""Our own torch models as factories. The FRAE has a long window, and the others their default sizes."""

import torch
from torch import Tensor, nn

from models_torch import Frae, LstmAutoencoder, Siamese


def frae() -> tuple[nn.Module, tuple[Tensor]]:
    return Frae(), (torch.randn(256, 1000, 8),)


def lstm_ae() -> tuple[nn.Module, tuple[Tensor]]:
    return LstmAutoencoder(), (torch.randn(32, 14, 8),)


def siamese() -> tuple[nn.Module, tuple[Tensor]]:
    return Siamese(), (torch.randint(5000, (20, 32, 2)),)
