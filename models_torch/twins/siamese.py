"""The siamese twin."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.workloads.builtin.siamese.description import SiameseSettings
from harness.workloads.contract import Twin
from models_torch.twins.losses import contrastive


def twin(settings: SiameseSettings, mode: str) -> Twin:
    sizes = settings.embedding, settings.filters, settings.kernels, settings.dense
    return Twin(Siamese(settings.vocabulary, settings.window, *sizes, settings.dropout), contrastive)


class Siamese(nn.Module):
    """Maps (batch, tokens, 2) token numbers to the energy of each pair."""

    def __init__(
        self,
        vocabulary: int = 5000,
        tokens: int = 32,
        embedding: int = 32,
        filters: Sequence[int] = (32, 32, 32, 32),
        kernels: Sequence[int] = (2, 3, 4, 5),
        dense: Sequence[int] = (64, 32, 16),
        dropout: float = 0.02,
    ) -> None:
        super().__init__()
        widths = [embedding, *filters]
        self.embedding = nn.Embedding(vocabulary, embedding)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(*pair, kernel, padding="same") for pair, kernel in zip(pairwise(widths), kernels, strict=True)
        )
        self.dense = nn.ModuleList(
            nn.Linear(*pair) for pair in pairwise([widths[-1] * (tokens >> len(filters)), *dense])
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, pairs: Tensor) -> Tensor:
        # Both texts go through the tower as one batch.
        h = self.embedding(torch.cat([pairs[:, :, 0], pairs[:, :, 1]]).long()).transpose(1, 2)
        for convolution in self.convolutions:
            h = F.max_pool1d(self.dropout(F.relu(convolution(h))), 2)
        h = h.transpose(1, 2).flatten(1)  # channels last, as Keras flattens
        for number, layer in enumerate(self.dense):
            h = layer(self.dropout(F.relu(h)) if number else h)
        halves = h.reshape(2, -1, h.shape[-1])
        return (halves[0] - halves[1]).square().sum(1)
