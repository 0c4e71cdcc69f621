"""The stand-ins for losses that torch.export cannot follow. Each takes the arguments of torch's own function."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch.convert.opaque_op import stand_in


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def _ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Keep it as one node, with a row of targets for each example. No target can be longer than the frames."""
    frames, count, _ = log_probs.shape
    input_lengths, target_lengths = torch.as_tensor(input_lengths), torch.as_tensor(target_lengths)
    if targets.dim() == 1:
        starts = target_lengths.cumsum(0) - target_lengths
        targets = targets[(starts[:, None] + torch.arange(frames)).clamp(max=targets.shape[0] - 1)]
    lengths = {"input_lengths": input_lengths, "target_lengths": target_lengths}
    (losses,) = stand_in("ctc_loss", [[count]], x=log_probs, targets=targets, blank=blank, **lengths)
    if zero_infinity:  # a target fits if there is a frame for each symbol, and for a blank between equal ones
        repeats = (targets[:, 1:] == targets[:, :-1]) & (torch.arange(1, targets.shape[1]) < target_lengths[:, None])
        losses = torch.where(target_lengths + repeats.sum(1) <= input_lengths, losses, 0.0)
    return _reduced(losses / target_lengths.clamp(min=1) if reduction == "mean" else losses, reduction)


def _gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    """Write it out, without its check of the variance's values. As in torch, the gradient passes the floor."""
    var = torch.as_tensor(var)
    if var.dim() == input.dim() - 1:
        var = var.unsqueeze(-1)
    var = var + (var.clamp(min=eps) - var).detach()
    losses = 0.5 * (var.log() + (input - target) ** 2 / var)
    return _reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


LOSSES: dict[Any, Callable[..., Tensor]] = {F.ctc_loss: _ctc_loss, F.gaussian_nll_loss: _gaussian_nll_loss}
