"""The functions that a generated file may need. Those that it calls are copied into it, so each stands alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def pad_same(x: Tensor, reaches: Sequence[int], strides: Sequence[int], value: float = 0.0) -> Tensor:
    """Pad as Keras's padding="same" does. With a stride, the amount depends on the length."""
    amounts: list[int] = []
    for length, reach, stride in zip(x.shape[2:], reaches, strides, strict=True):
        total = max(0, (length - 1) // stride * stride + reach - length)
        amounts = [total // 2, total - total // 2, *amounts]
    return F.pad(x, amounts, value=value)


def norm_masked(norm: Any, x: Tensor, mask: Tensor) -> Tensor:
    """Run a batch norm as Keras does with a mask: in training, masked frames do not count in the statistics."""
    if not norm.training:
        return norm(x)
    frames = x.movedim(1, -1)
    variance, mean = torch.var_mean(frames[mask], 0, correction=0)
    norm.running_mean.lerp_(mean.detach().type_as(norm.running_mean), norm.momentum)
    norm.running_var.lerp_(variance.detach().type_as(norm.running_var), norm.momentum)
    y = (frames - mean) * torch.rsqrt(variance + norm.eps)
    return (y * norm.weight + norm.bias if norm.affine else y).movedim(-1, 1)


def run_masked(layer: nn.RNNBase, x: Tensor, mask: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """Run a recurrent layer as Keras does with a mask: a masked frame keeps the state, and repeats the last output."""
    seen = mask.cumsum(1)
    lengths = seen[:, -1]
    present_first = (~mask).argsort(dim=1, stable=True)
    frames = x.take_along_dim(present_first[..., None], 1)
    packed = nn.utils.rnn.pack_padded_sequence(frames, lengths.clamp(min=1).cpu(), True, enforce_sorted=False)
    outputs, last = layer(packed, state)
    outputs, _ = nn.utils.rnn.pad_packed_sequence(outputs, batch_first=True)
    outputs = F.pad(outputs, (0, 0, 1, 0)).take_along_dim(seen[..., None], 1)

    def unless_empty(new: Tensor, old: Tensor | None) -> Tensor:
        return torch.where(lengths[:, None] > 0, new, 0.0 if old is None else old)

    if isinstance(last, tuple):
        return outputs, tuple(map(unless_empty, last, state or (None, None)))
    return outputs, unless_empty(last, state)
