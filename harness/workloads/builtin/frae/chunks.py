"""The FRAE restructured by hand, a chunk of frames at a time. Both frameworks' tuned arms run this, in their own ops.

Tensors are (features, frames x batch), so that the long axis is the contiguous one. The forward pass keeps only the
states. Given those, a chunk's activations can be computed again in a few large products, and so can its weight
gradients; only the chain of state gradients is left to go frame by frame.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.workloads.builtin.frae.description import FraeSettings

Tensor = Any


@dataclass(frozen=True)
class Ops:
    """What the passes need of a framework, besides operators and slices."""

    affine: Callable[[Tensor, Tensor, Tensor], Tensor]
    """From an offset, a matrix and its inputs."""
    concat: Callable[[list[Tensor], int], Tensor]
    columns: Callable[[Tensor, int], Sequence[Tensor]]
    """Split into this many equal blocks of columns."""
    transpose: Callable[[Tensor], Tensor]
    row_sums: Callable[[Tensor], Tensor]
    positive: Callable[[Tensor], Tensor]
    """1 where a value is above 0, else 0."""
    nearest: Callable[[Tensor, Tensor], Tensor]
    """From the latents and the codebook."""
    activations: Mapping[str, Callable[[Tensor], Tensor]]


class Chunks:
    """`weights` are each layer's (outputs, inputs) kernel and (outputs, 1) bias, in turn."""

    def __init__(self, settings: FraeSettings, ops: Ops, frames: int) -> None:
        encoder, decoder = settings.layers()
        self.ops, self.frames, self.feedback_gradient = ops, frames, settings.feedback_gradient
        self.activations = [layer.activation for layer in encoder + decoder]
        self.first_decoder, self.channels, self.latent = len(encoder), settings.channels, settings.latent
        self.remembers = settings.history > 1

    def forward(
        self, weights: Sequence[Tensor], codebook: Tensor | None, x: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The state after the chunk; then each frame's output, code, and the state that it met."""
        ops, channels = self.ops, self.channels
        projected, feedback = ops.affine(weights[1], weights[0][:, :channels], x), weights[0][:, channels:]
        outputs, codes, states = [], [], []
        for offset in ops.columns(projected, self.frames):
            states.append(state)
            values = ops.activations[self.activations[0]](ops.affine(offset, feedback, state))
            for at in range(1, len(self.activations)):
                if at == self.first_decoder:
                    codes.append(values if codebook is None else ops.nearest(values, codebook))
                    values = ops.concat([codes[-1], state], 0)
                values = ops.activations[self.activations[at]](ops.affine(weights[2 * at + 1], weights[2 * at], values))
            outputs.append(values)
            state = ops.concat([values, state[:-channels]], 0) if self.remembers else values
        return state, ops.concat(outputs, 1), ops.concat(codes, 1), ops.concat(states, 1)

    def backward(
        self, weights: Sequence[Tensor], x: Tensor, codes: Tensor, states: Tensor, d_outputs: Tensor, d_state: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The gradient of the state before the chunk, and the chunk's share of each weight's gradient."""
        ops, channels, layers = self.ops, self.channels, range(len(self.activations))
        inputs, slopes = self._recomputed(weights, x, codes, states)
        back = [ops.transpose(weights[2 * at]) for at in layers]
        d_sums: list[list[Tensor]] = [[] for _ in layers]
        for frame, d_output in reversed(list(enumerate(ops.columns(d_outputs, self.frames)))):
            upstream = d_output + d_state[:channels] if self.feedback_gradient else d_output
            for at in reversed(layers):
                d_sums[at].insert(0, upstream * slopes[at][frame] if slopes[at] else upstream)
                if at:
                    upstream = back[at] @ d_sums[at][0]
                if at == self.first_decoder:  # straight through the quantiser
                    upstream, d_met = upstream[: self.latent], upstream[self.latent :]
            if self.feedback_gradient:
                d_met = ops.affine(d_met, back[0][channels:], d_sums[0][0])
                if self.remembers:
                    d_met = ops.concat([d_met[:-channels] + d_state[channels:], d_met[-channels:]], 0)
                d_state = d_met
        gradients = []
        for at in layers:
            d_chunk = ops.concat(d_sums[at], 1)
            gradients += [d_chunk @ ops.transpose(inputs[at]), ops.row_sums(d_chunk)]
        return d_state, gradients

    def _recomputed(
        self, weights: Sequence[Tensor], x: Tensor, codes: Tensor, states: Tensor
    ) -> tuple[list[Tensor], list[Sequence[Tensor]]]:
        """Each layer's inputs for the whole chunk, and its activation's slope for each frame; none if linear."""
        ops, values = self.ops, None
        inputs, slopes = [], []
        for at, activation in enumerate(self.activations):
            if at in (0, self.first_decoder):
                values = ops.concat([codes if at else x, states], 0)
            inputs.append(values)
            sums = ops.affine(weights[2 * at + 1], weights[2 * at], values)
            values = ops.activations[activation](sums)
            slopes.append(
                () if activation == "linear" else ops.columns(self._slope(activation, sums, values), self.frames)
            )
        return inputs, slopes

    def _slope(self, activation: str, sums: Tensor, values: Tensor) -> Tensor:
        if activation == "tanh":
            return 1 - values * values
        if activation == "sigmoid":
            return values * (1 - values)
        if activation == "swish":
            return values + self.ops.activations["sigmoid"](sums) * (1 - values)
        positive = self.ops.positive(sums)
        return positive if activation == "relu" else 1 + values * (1 - positive)
