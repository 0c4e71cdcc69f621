"""A model with one layer that is slow on purpose, for `benchmarks/explain.py`."""

import torch
from torch import Tensor, nn


class Dawdler(nn.Module):
    """Has no weights, and does far more elementwise work than the layers around it."""

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(40):
            x = torch.sin(x)
        return x


def slowed() -> tuple[nn.Module, tuple[Tensor]]:
    layers = {
        "first": nn.Linear(64, 128),
        "dawdler": Dawdler(),
        "second": nn.Linear(128, 128),
        "last": nn.Linear(128, 8),
    }
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model, (torch.randn(32, 50, 64),)
