"""The siamese text model in torch."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from harness.workloads.builtin.siamese.description import SiameseSettings
from harness.workloads.contract import Twin
from models_torch.twins.losses import contrastive


def twin(settings: SiameseSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    return Twin(Siamese(**settings.model_arguments()), contrastive)


class Siamese(nn.Module):
    """A model of how much two texts differ.

    The model maps (batch, tokens, 2) token numbers to each pair's energy: the squared distance between what one
    convolutional tower makes of the two texts.

    Args:
        vocabulary: The number of different tokens.
        tokens: The length of each text.
        embedding: The number of features of each token.
        filters: The number of filters of each convolution. Pooling halves the length after each.
        kernels: How many tokens each convolution sees, with one entry for each of `filters`.
        dense: The sizes of the dense layers after the convolutions.
        dropout: The dropout rate after each convolution and between the dense layers.
    """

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
            nn.Conv1d(inputs, outputs, kernel, padding="same")
            for (inputs, outputs), kernel in zip(pairwise(widths), kernels, strict=True)
        )
        flattened = widths[-1] * (tokens // 2 ** len(filters))
        self.dense = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise([flattened, *dense]))
        self.dropout = nn.Dropout(dropout)

    def forward(self, pairs: Tensor) -> Tensor:
        # Both texts go through the tower as one batch.
        texts = torch.cat([pairs[:, :, 0], pairs[:, :, 1]])
        h = self.embedding(texts.long()).transpose(1, 2)
        for convolution in self.convolutions:
            h = F.max_pool1d(self.dropout(F.relu(convolution(h))), 2)
        h = h.transpose(1, 2).flatten(1)  # channels last, as Keras flattens
        for number, layer in enumerate(self.dense):
            if number > 0:
                h = self.dropout(F.relu(h))
            h = layer(h)
        halves = h.reshape(2, -1, h.shape[-1])
        return (halves[0] - halves[1]).square().sum(1)
