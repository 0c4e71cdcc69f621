"""torch functions that are captured in another form than they are called in."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch.convert.opaque_op import stand_in

_TRANSPOSED = {F.conv_transpose1d: F.conv1d, F.conv_transpose2d: F.conv2d, F.conv_transpose3d: F.conv3d}


def _transposed_convolution(
    func: Callable[..., Tensor],
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    """With groups or dilation, which TensorFlow lacks: an ordinary convolution of the input spread out with zeros."""
    rank = weight.dim() - 2
    strides, paddings, extras, dilations = (
        (list(value) if isinstance(value, Sequence) else [value]) * rank
        for value in (stride, padding, output_padding, dilation)
    )
    if groups == 1 and max(dilations) == 1:
        return func(input, weight, bias, stride, padding, output_padding)
    x, sides = input, list[int]()
    for at in range(rank):
        axis, reach = x.dim() - rank + at, dilations[at] * (weight.shape[2 + at] - 1) - paddings[at]
        if strides[at] > 1:
            x = F.pad(x.unsqueeze(axis + 1), [0, 0] * (rank - at - 1) + [0, strides[at] - 1]).flatten(axis, axis + 1)
        sides = [reach, reach + extras[at] - (strides[at] - 1), *sides]
    kernel = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, 2 + rank)))
    return _TRANSPOSED[func](F.pad(x, sides), kernel, bias, 1, 0, dilations[:rank], groups)


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    statistics = {"mean": None, "variance": None} if training else {"mean": mean, "variance": variance}
    return stand_in("batch_norm", [x.shape], x=x, weight=weight, bias=bias, momentum=momentum, eps=eps, **statistics)[0]


def _instance_norm(
    x: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if use_input_stats:
        return torch.group_norm(x, x.shape[1], weight, bias, eps)
    return _batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)


def _max_pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """In one dimension, unlike in two, torch fixes the length."""
    options = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    flat: Any = {
        key: [*([value] if isinstance(value, int) else value), int(key != "padding")] for key, value in options.items()
    }
    shape = F.max_pool2d(input[..., None], **flat, ceil_mode=ceil_mode).shape[:-1]
    return stand_in("max_pool1d", [shape], x=input, **options, ceil_mode=ceil_mode)[0]


def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None,
    mode: str,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    **options: Any,
) -> Tensor:
    """An embedding, pooled under a mask that has a row for each bag."""
    rows = F.embedding(input, weight, padding_idx, **options)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[..., None]
    members = input != (-1 if padding_idx is None else padding_idx % weight.shape[0])
    if offsets is not None:
        bags = (torch.arange(input.shape[0])[:, None] >= offsets).sum(1) - 1
        members = members & (bags == torch.arange(offsets.shape[0] - include_last_offset)[:, None])
    members = members[..., None]
    if mode == "max":
        return torch.where(members.any(1), torch.where(members, rows, -torch.inf).amax(1), 0)
    total = (rows * members).sum(1)
    return total if mode == "sum" else total / members.sum(1).clamp(min=1)


def _distances(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    """torch picks its method by the number of rows, which would bound a free axis."""
    distances: Tensor = torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    return distances


REWRITTEN: dict[Any, Callable[..., Tensor]] = {
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    F.max_pool1d: _max_pool,
    torch.max_pool1d: _max_pool,
    torch.cdist: _distances,
    F.embedding_bag: _embedding_bag,
    **{function: functools.partial(_transposed_convolution, function) for function in _TRANSPOSED},
}
