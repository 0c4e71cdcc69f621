"""The stand-ins for norms. Each takes the arguments of the function that it replaces, under torch's own names."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch.convert.opaque_op import stand_in


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    """Keep it as one node, with its momentum. Without stored statistics, the node uses those of the batch."""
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
    """Rewrite it as a group norm with a group for each channel or, with stored statistics, as a batch norm."""
    if use_input_stats:
        return torch.group_norm(x, x.shape[1], weight, bias, eps)
    return _batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)


def _group_norm(input: Tensor, num_groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    """Write it out if the epsilon is not positive, which Keras's layer refuses."""
    if eps > 0:
        return F.group_norm(input, num_groups, weight, bias, eps)
    return _native_group_norm(input, weight, bias, input.shape[0], input.shape[1], -1, num_groups, eps)[0]


def _native_group_norm(
    input: Tensor, weight: Any, bias: Any, N: int, C: int, HxW: int, group: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, factor = _native_layer_norm(input.reshape(N, group, -1), [-1], None, None, eps)
    weight, bias = (None if each is None else each[:, None] for each in (weight, bias))
    return _scaled(y.reshape(N, C, -1), weight, bias).reshape(input.shape), mean[..., 0], factor[..., 0]


def _native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the result, the mean, and the reciprocal of the deviation."""
    variance, mean = torch.var_mean(input, list(range(-len(normalized_shape), 0)), correction=0, keepdim=True)
    factor = (variance + eps).rsqrt()
    return _scaled((input - mean) * factor, weight, bias), mean, factor


def _scaled(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


NORMS: dict[Any, Callable[..., Any]] = {
    F.batch_norm: _batch_norm,
    F.instance_norm: _instance_norm,
    F.group_norm: _group_norm,
    torch.native_group_norm: _native_group_norm,
    torch.native_layer_norm: _native_layer_norm,
}
