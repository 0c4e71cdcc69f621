"""The stand-in for recurrent layers. It keeps their length free, which torch.export would fix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from models_torch.convert.opaque_op import any_computed, dropout_node, stand_in

CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
"""By the function that a recurrent module calls: the graph's name for its cell."""


class RecurrentCall(NamedTuple):
    """The arguments of a function in `CELLS`, for a sequence that is not packed."""

    x: Tensor
    initial: Any
    """The initial state as (levels * directions, batch, units). An LSTM has a pair of them."""
    parameters: Sequence[Tensor]
    has_biases: bool
    levels: int
    dropout: float
    training: bool
    bidirectional: bool
    batch_first: bool

    @property
    def states(self) -> list[Tensor]:
        return [self.initial] if isinstance(self.initial, Tensor) else list(self.initial)

    @property
    def length(self) -> int:
        return self.x.shape[1 if self.batch_first else 0]

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def becomes_a_loop(self) -> bool:
        """Whether it is captured step by step, since Keras's layers take no computed weights and no projection."""
        has_projection = len(self.weights(0)) % 2 == 1  # kernels and biases come in pairs
        return has_projection or any_computed(self.parameters)

    def weights(self, index: int) -> list[Tensor]:
        """Return the parameters of one direction of one level, numbered as the states are."""
        count = len(self.parameters) // (self.levels * self.directions)
        return list(self.parameters[index * count : (index + 1) * count])


def recurrent(cell: str, call: RecurrentCall, from_zeros: bool, present: Tensor | None) -> tuple[Tensor, ...]:
    """Return what torch's function would, from one batch-first node or loop for each level.

    `present` marks the frames of a packed sequence, as (batch, time).
    """
    x = call.x if call.batch_first else call.x.transpose(0, 1)
    finals = []
    for level in range(call.levels):
        if level:
            x = dropout_node(x, call.dropout, "dropout")
        indices = range(level * call.directions, (level + 1) * call.directions)
        weights = [call.weights(index) for index in indices]
        initial = [[state[index] for state in call.states] for index in indices]
        if call.becomes_a_loop:
            x, *last_states = _level_as_loops(cell, x, initial, weights, call.has_biases, present)
        else:
            x, *last_states = _level_as_node(cell, x, initial, weights, from_zeros, present)
        if present is not None:  # this also keeps Keras from handing the mask on to later layers
            x = torch.where(present[..., None], x, 0)
        finals += last_states
    outputs = x if call.batch_first else x.transpose(0, 1)
    state_count = len(call.states)
    return outputs, *(torch.stack(finals[index::state_count]) for index in range(state_count))


def _level_as_node(
    cell: str,
    x: Tensor,
    initial: list[list[Tensor]],
    weights: list[list[Tensor]],
    from_zeros: bool,
    present: Tensor | None,
) -> list[Tensor]:
    """Return one level's outputs and last states. `initial` and `weights` have an entry for each direction."""
    states = [state for of_direction in initial for state in of_direction]
    units = states[0].shape[1]
    shapes = [(*x.shape[:2], len(initial) * units), *(state.shape for state in states)]
    given = None if from_zeros else states
    return stand_in("recurrent", shapes, x=x, states=given, weights=weights, cell=cell, present=present)


def _level_as_loops(
    cell: str,
    x: Tensor,
    initial: list[list[Tensor]],
    weights: list[list[Tensor]],
    has_biases: bool,
    present: Tensor | None,
) -> list[Tensor]:
    """Return the same as `_level_as_node`, from a Python loop for each direction."""
    outputs = []
    last_states = []
    for direction, states in enumerate(initial):
        output, *last = _loop(cell, x, states, weights[direction], has_biases, present, backwards=direction == 1)
        outputs.append(output)
        last_states += last
    return [torch.cat(outputs, 2), *last_states]


def _loop(
    cell: str,
    x: Tensor,
    states: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    present: Tensor | None,
    backwards: bool,
) -> list[Tensor]:
    """Return the outputs and last states of one direction of one level."""
    kernel, recurrent_kernel, *rest = weights
    bias, recurrent_bias = rest[:2] if has_biases else (None, None)
    projection = rest[2:] if has_biases else rest
    frames = F.linear(x, kernel, bias)
    outputs = []
    times = range(x.shape[1])
    for time in reversed(times) if backwards else times:
        after = _step(cell, frames[:, time], F.linear(states[0], recurrent_kernel, recurrent_bias), states)
        if projection:
            after[0] = F.linear(after[0], projection[0])
        if present is not None:
            after = [torch.where(present[:, time, None], new, old) for new, old in zip(after, states, strict=True)]
        states = after
        outputs.append(states[0])
    if backwards:
        outputs.reverse()
    return [torch.stack(outputs, 1), *states]


def _step(cell: str, from_input: Tensor, from_state: Tensor, states: list[Tensor]) -> list[Tensor]:
    """Return the cell's next states, given the frame and the state after their kernels and biases."""
    if cell == "lstm":
        input_gate, forget_gate, new, output_gate = (from_input + from_state).chunk(4, 1)
        memory = forget_gate.sigmoid() * states[1] + input_gate.sigmoid() * new.tanh()
        return [output_gate.sigmoid() * memory.tanh(), memory]
    if cell == "gru":
        gates = 2 * states[0].shape[1]
        reset, update = (from_input[:, :gates] + from_state[:, :gates]).sigmoid().chunk(2, 1)
        new = (from_input[:, gates:] + reset * from_state[:, gates:]).tanh()
        return [new + update * (states[0] - new)]
    return [getattr(torch, cell)(from_input + from_state)]
