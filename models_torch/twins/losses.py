"""The workloads' losses. Each takes the model's outputs and the batch, and returns a mean over the batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.workloads.builtin.landmarks.description import NO_LABEL
from harness.workloads.builtin.siamese.description import MARGIN


def squared_error(outputs: Tensor, batch: dict[str, Tensor]) -> Tensor:
    return F.mse_loss(outputs, batch["x"])


def cross_entropy(logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
    return F.cross_entropy(logits, batch["y"])


def ctc(logits: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the CTC loss, with the last symbol as the blank."""
    clips, frames, symbols = logits.shape
    counts = (batch["y"] != NO_LABEL).sum(1)
    log_probabilities = logits.log_softmax(-1).transpose(0, 1)
    labels = batch["y"].clamp(min=0)
    lengths = torch.full_like(counts, frames)
    # torch's own mean would also divide by each clip's number of labels, which TensorFlow does not.
    return F.ctc_loss(log_probabilities, labels, lengths, counts, blank=symbols - 1, reduction="sum") / clips


def contrastive(energy: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return a loss that draws pairs with the same label together, and pushes others out to the margin."""
    return (batch["y"] * energy + (1 - batch["y"]) * F.relu(MARGIN - energy)).mean()
