"""Recurrent layers as nodes of any length, which torch.export would fix."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch.convert.opaque_op import are_computed, dropout_node, stand_in

CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}


def becomes_a_loop(arguments: Sequence[Any]) -> bool:
    """Keras's layers take no computed weights, and no projection, which makes a direction's tensors an odd number."""
    parameters, _, layers, _, _, bidirectional = arguments[2:8]
    return are_computed(parameters) or bool(len(parameters) // (layers * (1 + bidirectional)) % 2)


def recurrent(cell: str, arguments: Sequence[Any], from_zeros: bool, present: Tensor | None) -> tuple[Tensor, ...]:
    """A node for each layer, batch first. `present` marks the frames of a packed sequence, as (batch, time)."""
    x, given, parameters, has_biases, layers, rate, _, bidirectional, batch_first = arguments
    states, ways = list(given) if cell == "lstm" else [given], 1 + bidirectional
    each = len(parameters) // (layers * ways)
    x, finals = x if batch_first else x.transpose(0, 1), []
    for layer in range(layers):
        x = dropout_node(x, rate, "dropout") if layer else x
        own = range(layer * ways, (layer + 1) * ways)
        weights = [list(parameters[at * each : (at + 1) * each]) for at in own]
        initial = [[state[at] for state in states] for at in own]
        if becomes_a_loop(arguments):
            results = [
                _loop(cell, x, initial[way], weights[way], has_biases, present, bool(way)) for way in range(ways)
            ]
            x, last = torch.cat([outputs for outputs, *_ in results], 2), [s for _, *ends in results for s in ends]
        else:
            first = [state for of_way in initial for state in of_way]
            shapes = [(*x.shape[:2], ways * states[0].shape[2]), *(state.shape for state in first)]
            x, *last = stand_in(
                "recurrent",
                shapes,
                x=x,
                states=None if from_zeros else first,
                weights=weights,
                cell=cell,
                present=present,
            )
        # This also keeps Keras from handing the mask on to later layers.
        x = x if present is None else torch.where(present[..., None], x, 0)
        finals += last
    stacked = (torch.stack(finals[at :: len(states)]) for at in range(len(states)))
    return x if batch_first else x.transpose(0, 1), *stacked


def _loop(
    cell: str,
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    present: Tensor | None,
    backwards: bool,
) -> list[Tensor]:
    """One direction of one layer: its outputs, and its last states."""
    kernel, recurrent_kernel, *rest = weights
    bias, recurrent_bias = rest[:2] if has_biases else (None, None)
    projection = rest[2:] if has_biases else rest
    frames, outputs = F.linear(x, kernel, bias), []
    times = range(x.shape[1])
    for time in reversed(times) if backwards else times:
        after = _step(cell, frames[:, time], F.linear(states[0], recurrent_kernel, recurrent_bias), states)
        after[0] = F.linear(after[0], projection[0]) if projection else after[0]
        if present is not None:
            after = [torch.where(present[:, time, None], new, old) for new, old in zip(after, states, strict=True)]
        states = after
        outputs.append(states[0])
    return [torch.stack(outputs[::-1] if backwards else outputs, 1), *states]


def _step(cell: str, frame: Tensor, fed: Tensor, states: list[Tensor]) -> list[Tensor]:
    if cell == "lstm":
        admit, forget, new, emit = (frame + fed).chunk(4, 1)
        memory = forget.sigmoid() * states[1] + admit.sigmoid() * new.tanh()
        return [emit.sigmoid() * memory.tanh(), memory]
    if cell == "gru":
        gated = 2 * states[0].shape[1]
        reset, update = (frame[:, :gated] + fed[:, :gated]).sigmoid().chunk(2, 1)
        new = (frame[:, gated:] + reset * fed[:, gated:]).tanh()
        return [new + update * (states[0] - new)]
    return [getattr(torch, cell)(frame + fed)]
