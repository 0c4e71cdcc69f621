"""Stand-ins that rewrite a torch function as other calls, which capture or port better.

Each takes the arguments of the function that it replaces, under torch's own names.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch import compat
from models_torch.convert.grid_sampling import grid_sample, grid_sampler_2d
from models_torch.convert.opaque_op import stand_in

_PLAIN_CONVOLUTIONS = {F.conv_transpose1d: F.conv1d, F.conv_transpose2d: F.conv2d, F.conv_transpose3d: F.conv3d}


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
    """Rewrite one with groups or dilation, which TensorFlow lacks, as a plain convolution of the spread-out input."""
    rank = weight.dim() - 2
    strides = _for_each_axis(stride, rank)
    paddings = _for_each_axis(padding, rank)
    extras = _for_each_axis(output_padding, rank)
    dilations = _for_each_axis(dilation, rank)
    if groups == 1 and max(dilations) == 1:
        return func(input, weight, bias, stride, padding, output_padding)
    x = input
    sides: list[int] = []
    for at in range(rank):
        zeros = strides[at] - 1
        if zeros:
            x = _with_zeros_after_each(x, x.dim() - rank + at, zeros)
        reach = dilations[at] * (weight.shape[2 + at] - 1) - paddings[at]
        sides = [reach, reach + extras[at] - zeros, *sides]  # F.pad takes the last axis first
    kernel = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1).flip(list(range(2, 2 + rank)))
    return _PLAIN_CONVOLUTIONS[func](F.pad(x, sides), kernel, bias, 1, 0, dilations, groups)


def _for_each_axis(value: int | Sequence[int], rank: int) -> list[int]:
    """Return an option with a value for each spatial axis. torch also takes one number, or a list of one, for all."""
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * rank if len(values) == 1 else values


def _with_zeros_after_each(x: Tensor, axis: int, zeros: int) -> Tensor:
    """Return `x` with this many zeros after each entry along the axis."""
    return torch.stack([x, *[torch.zeros_like(x)] * zeros], axis + 1).flatten(axis, axis + 1)


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """Keep it as one node, and take its shape from a 2-D pooling: in one dimension, torch would fix the length."""
    options = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding, "dilation": dilation}
    second_axis = {"kernel_size": 1, "stride": 1, "padding": 0, "dilation": 1}
    in_two_axes: Any = {key: [*_for_each_axis(value, 1), second_axis[key]] for key, value in options.items()}
    shape = F.max_pool2d(input[..., None], **in_two_axes, ceil_mode=ceil_mode).shape[:-1]
    return stand_in("max_pool1d", [shape], x=input, **options, ceil_mode=ceil_mode)[0]


def _embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None, max_norm: float | None, norm_type: float, **options: Any
) -> Tensor:
    """Rewrite `max_norm` as a scaling of the rows that are looked up. torch scales the weight itself, in place."""
    rows = F.embedding(input, weight, padding_idx, **options)
    if max_norm is None:
        return rows
    norms = torch.linalg.vector_norm(rows.detach(), norm_type, -1, keepdim=True)
    return rows * torch.where(norms > max_norm, max_norm / (norms + 1e-7), 1)


def _strided(x: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    """Rewrite `as_strided` as a gather, if `x` fills its memory. The graph knows nothing of memory."""
    in_memory = x.permute(sorted(range(x.dim()), key=lambda axis: -(compat.example_size(x.stride()[axis]) or 0)))
    if not in_memory.is_contiguous():
        return x.as_strided(size, stride, storage_offset)
    first: Any = 0 if storage_offset is None else storage_offset - x.storage_offset()
    places = torch.full((), first)
    for count, step in zip(size, stride, strict=True):
        places = places[..., None] + torch.arange(count) * step
    return in_memory.flatten()[places]


def _einsum(*args: Any) -> Tensor:
    """Contract from left to right. The search for a better order would fix the free sizes."""
    with torch.backends.opt_einsum.flags(enabled=False):
        return torch.einsum(*args)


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
    """Rewrite it as an embedding, pooled under a mask that has a row for each bag."""
    rows = _embedding(input, weight, padding_idx, **options)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[..., None]
    left_out = -1 if padding_idx is None else padding_idx % weight.shape[0]
    members = input != left_out
    if offsets is not None:
        bag_count = offsets.shape[0]
        if include_last_offset:
            bag_count -= 1
            when, why = "an embedding bag's last offset is not its input's length", "torch gives no meaning to that"
            differs = offsets[-1] != input.shape[0]
            (rows,) = stand_in("require", [rows.shape], x=rows, differs=differs, when=when, why=why)
        bags = (torch.arange(input.shape[0])[:, None] >= offsets).sum(1) - 1
        members = members & (bags == torch.arange(bag_count)[:, None])
    members = members[..., None]
    if mode == "max":
        return torch.where(members.any(1), torch.where(members, rows, -torch.inf).amax(1), 0)
    total = (rows * members).sum(1)
    return total if mode == "sum" else total / members.sum(1).clamp(min=1)


def _distances(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    """Rewrite `cdist` as a norm. torch picks its method by the number of rows, which would bound a free axis."""
    distances: Tensor = torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)
    return distances


def _distances_of_pairs(input: Tensor, p: float = 2.0) -> Tensor:
    first, second = torch.triu_indices(input.shape[0], input.shape[0], 1)
    distances: Tensor = torch.linalg.vector_norm(input[first] - input[second], p, -1)
    return distances


REWRITTEN: dict[Any, Callable[..., Tensor]] = {
    F.max_pool1d: _max_pool1d,
    torch.max_pool1d: _max_pool1d,
    torch.cdist: _distances,
    torch.pdist: _distances_of_pairs,
    F.grid_sample: grid_sample,
    torch.grid_sampler_2d: grid_sampler_2d,
    torch.einsum: _einsum,
    torch.as_strided: _strided,
    Tensor.as_strided: _strided,
    F.embedding: _embedding,
    F.embedding_bag: _embedding_bag,
    **{function: functools.partial(_transposed_convolution, function) for function in _PLAIN_CONVOLUTIONS},
}
"""By torch function: its stand-in."""
