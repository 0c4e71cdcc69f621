"""torch's stock cells and other layers, written with the plain ops that a recorded step may use."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.loops.step import NotCovered


def lstm_cell(
    x: Tensor, hx: Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    entry, forget, candidate, out = (F.linear(x, w_ih, b_ih) + F.linear(hx[0], w_hh, b_hh)).chunk(4, -1)
    cell = forget.sigmoid() * hx[1] + entry.sigmoid() * candidate.tanh()
    return out.sigmoid() * cell.tanh(), cell


def gru_cell(
    x: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Tensor:
    x_gates, x_candidate = F.linear(x, w_ih, b_ih).split(2 * hx.shape[-1], -1)
    h_gates, h_candidate = F.linear(hx, w_hh, b_hh).split(2 * hx.shape[-1], -1)
    reset, update = (x_gates + h_gates).sigmoid().chunk(2, -1)
    candidate = (x_candidate + reset * h_candidate).tanh()
    return candidate + update * (hx - candidate)


def simple_cell(
    activation: Callable[[Tensor], Tensor],
    x: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    return activation(F.linear(x, w_ih, b_ih) + F.linear(hx, w_hh, b_hh))


def recurrent_layer(
    cell: Callable[..., Any],
    x: Tensor,
    hx: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """Run `nn.LSTM`, `nn.GRU` or `nn.RNN` on one frame, as a decoder does that feeds on its own output."""
    time = 1 if batch_first else 0
    each = 4 if has_biases is True else 2
    if not isinstance(has_biases, bool) or x.shape[time] != 1 or len(weights) != each * layers:
        raise NotCovered("on more than one frame, in two directions or with a projection")
    x = x.select(time, 0)
    next_states = []
    for layer in range(layers):
        own = weights[each * layer : each * (layer + 1)]
        x = F.dropout(x, dropout, train) if layer else x
        next_states.append(
            [cell(x, hx[layer], *own)] if cell is not lstm_cell else cell(x, [h[layer] for h in hx], *own)
        )
        x = next_states[-1][0]
    return x.unsqueeze(time), *(torch.stack(states) for states in zip(*next_states, strict=True))


def batch_norm(x: Tensor, *args: Any, **named: Any) -> Tensor:
    """Take the arguments of `F.batch_norm`, or those of ATen's, which has the weights before the statistics."""
    names = ("weight", "bias", "running_mean", "running_var", "training", "momentum", "eps")
    given = dict(zip(names[2:] if len(args) == 2 else names, args, strict=False)) | named
    if given["training"] or x.dim() != 2:
        raise NotCovered("in training, where it mixes the sequences of the batch")
    y = (x - given["running_mean"]) * (given["running_var"] + given["eps"]).rsqrt()
    return _scaled(y, given["weight"], given["bias"])


def group_norm(
    x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, cudnn: bool = True
) -> Tensor:
    if x.dim() != 2:
        raise NotCovered("on other than (batch, features)")
    groups = x.unflatten(1, (num_groups, -1))
    return _scaled(F.layer_norm(groups, groups.shape[2:], eps=eps).flatten(1), weight, bias)


def _scaled(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def einsum(equation: str, *operands: Any, path: Any = None) -> Tensor:
    """Compute the product of two matrices, however it is spelled."""
    factors = operands[0] if isinstance(operands[0], list | tuple) else operands
    terms = re.fullmatch(r"(\w\w),(\w\w)->(\w)(\w)", equation.replace(" ", ""))
    if terms:
        for (a, left), (b, right) in itertools.permutations(zip(factors, terms.groups(), strict=False)):
            row, column = terms[3], terms[4]
            summed = left.replace(row, "")
            if len({row, column, summed}) == 3 and set(right) == {summed, column}:
                product: Tensor = (a if left[0] == row else a.T) @ (b if right[0] == summed else b.T)
                return product
    raise NotCovered("other than a product of two matrices")


def glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gate = x.chunk(2, dim)
    return values * gate.sigmoid()


def normalize(x: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: None = None) -> Tensor:
    return x / torch.norm(x, p, dim, keepdim=True).clamp_min(eps)


_CELLS: dict[str, Callable[..., Any]] = {
    "lstm": lstm_cell,
    "gru": gru_cell,
    "rnn_tanh": functools.partial(simple_cell, torch.tanh),
    "rnn_relu": functools.partial(simple_cell, torch.relu),
}
LAYERS: dict[str, Callable[..., Any]] = {
    **{f"{name}_cell": cell for name, cell in _CELLS.items()},
    **{name: functools.partial(recurrent_layer, cell) for name, cell in _CELLS.items()},
    **{"batch_norm": batch_norm, "group_norm": group_norm, "einsum": einsum, "glu": glu, "normalize": normalize},
    **dict.fromkeys(("view_as", "reshape_as"), lambda x, other: x.reshape(other.shape)),
    "expand_as": lambda x, other: x.expand(other.shape),
}
"""By the name of torch's function."""
WITH_EFFECTS = ("batch_norm", *_CELLS)
"""These may change their statistics or drop values, and so are never computed before the loop as they are."""
