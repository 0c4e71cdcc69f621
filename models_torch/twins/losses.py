"""The workloads' losses. Each takes the model's outputs and the batch, and returns a mean over the batch."""

from typing import Any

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


_ROW = 4096


class _LeanSquaredError(torch.autograd.Function):
    """The mean squared error, whose backward pass turns the saved errors into the gradient in place."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, targets: Tensor) -> Tensor:
        ctx.errors = outputs - targets
        # In rows, since torch's norm of millions of values is too rough.
        flat = ctx.errors.flatten()
        whole = len(flat) // _ROW * _ROW
        norms = torch.linalg.vector_norm(flat[:whole].view(-1, _ROW), dim=1)
        total: Tensor = norms.square().sum() + flat[whole:].square().sum()
        return total / len(flat)

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None]:
        errors = vars(ctx).pop("errors")  # taken away, so that a second backward pass fails and is not wrong
        return errors.mul_(2 * d_loss / errors.numel()), None


def lean_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error, using only one temporary of the batch's size.

    Beside a fused loop, the temporaries of `mse_loss` would take a large share of the step.
    """
    loss: Tensor = _LeanSquaredError.apply(outputs, targets)
    return loss
