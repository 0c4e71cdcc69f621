"""The FRAE's forward and backward passes, written by hand for a chunk of frames at a time.

Both frameworks' tuned arms run this code, each with its own ops. Tensors are (features, frames x batch), so that the
long axis is the contiguous one.

The forward pass keeps only the codes and states. Given those, a chunk's activations can be computed again in a few
large products, and so can its weight gradients; only the chain of state gradients is left to go frame by frame. A name
`d_x` is the gradient of the loss with respect to `x`, and a layer's sums are its values before the activation.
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
    """Takes an offset, a matrix and inputs, and returns `offset + matrix @ inputs`."""
    concat: Callable[[list[Tensor], int], Tensor]
    columns: Callable[[Tensor, int], Sequence[Tensor]]
    """Splits a tensor into this many equal blocks of columns."""
    transpose: Callable[[Tensor], Tensor]
    row_sums: Callable[[Tensor], Tensor]
    positive: Callable[[Tensor], Tensor]
    """Returns 1 where a value is above 0, else 0."""
    nearest: Callable[[Tensor, Tensor], Tensor]
    """Takes the latents and the codebook, and returns the codebook vector nearest to each latent."""
    activations: Mapping[str, Callable[[Tensor], Tensor]]


class Chunks:
    """The passes over one chunk of `frames` frames.

    Their `weights` are each layer's (outputs, inputs) kernel and (outputs, 1) bias, in turn.
    """

    def __init__(self, settings: FraeSettings, ops: Ops, frames: int) -> None:
        encoder, decoder = settings.layers()
        self.ops = ops
        self.frames = frames
        self.feedback_gradient = settings.feedback_gradient
        self.activations = [layer.activation for layer in encoder + decoder]
        self.first_decoder = len(encoder)
        self.channels = settings.channels
        self.latent = settings.latent
        self.keeps_older_outputs = settings.history > 1

    def forward(
        self, weights: Sequence[Tensor], codebook: Tensor | None, x: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the state after the chunk, and then the frames' outputs, codes and incoming states."""
        ops, channels = self.ops, self.channels
        kernels, biases = weights[0::2], weights[1::2]
        # The first layer's share from the frames does not depend on the state, so it is one product for the chunk.
        projected = ops.affine(biases[0], kernels[0][:, :channels], x)
        feedback = kernels[0][:, channels:]
        outputs, codes, states = [], [], []
        for offset in ops.columns(projected, self.frames):
            states.append(state)
            values = ops.activations[self.activations[0]](ops.affine(offset, feedback, state))
            for at in range(1, len(self.activations)):
                if at == self.first_decoder:
                    codes.append(values if codebook is None else ops.nearest(values, codebook))
                    values = ops.concat([codes[-1], state], 0)
                values = ops.activations[self.activations[at]](ops.affine(biases[at], kernels[at], values))
            outputs.append(values)
            state = ops.concat([values, state[:-channels]], 0) if self.keeps_older_outputs else values
        return state, ops.concat(outputs, 1), ops.concat(codes, 1), ops.concat(states, 1)

    def backward(
        self, weights: Sequence[Tensor], x: Tensor, codes: Tensor, states: Tensor, d_outputs: Tensor, d_state: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the gradient of the state before the chunk, and the chunk's share of each weight's gradient."""
        ops, channels = self.ops, self.channels
        layers = range(len(self.activations))
        inputs, slopes = self._recomputed(weights, x, codes, states)
        transposes = [ops.transpose(kernel) for kernel in weights[0::2]]
        d_sums: list[list[Tensor]] = [[] for _ in layers]
        for frame, d_output in reversed(list(enumerate(ops.columns(d_outputs, self.frames)))):
            upstream = d_output + d_state[:channels] if self.feedback_gradient else d_output
            for at in reversed(layers):
                d_sums[at].insert(0, upstream * slopes[at][frame] if slopes[at] else upstream)
                if at > 0:
                    upstream = transposes[at] @ d_sums[at][0]
                if at == self.first_decoder:  # straight through the quantiser
                    upstream, d_state_before = upstream[: self.latent], upstream[self.latent :]
            if self.feedback_gradient:
                d_state_before = ops.affine(d_state_before, transposes[0][channels:], d_sums[0][0])
                if self.keeps_older_outputs:
                    # All but the oldest output also moved on, unchanged, into the next state.
                    moved_on = d_state_before[:-channels] + d_state[channels:]
                    d_state_before = ops.concat([moved_on, d_state_before[-channels:]], 0)
                d_state = d_state_before
        gradients = []
        for at in layers:
            d_chunk = ops.concat(d_sums[at], 1)
            gradients += [d_chunk @ ops.transpose(inputs[at]), ops.row_sums(d_chunk)]
        return d_state, gradients

    def _recomputed(
        self, weights: Sequence[Tensor], x: Tensor, codes: Tensor, states: Tensor
    ) -> tuple[list[Tensor], list[Sequence[Tensor]]]:
        """Return each layer's inputs for the whole chunk, and its activation's slopes for each frame.

        A linear layer has no slopes.
        """
        ops = self.ops
        kernels, biases = weights[0::2], weights[1::2]
        values = ops.concat([x, states], 0)
        inputs = []
        slopes: list[Sequence[Tensor]] = []
        for at, activation in enumerate(self.activations):
            if at == self.first_decoder:
                values = ops.concat([codes, states], 0)
            inputs.append(values)
            sums = ops.affine(biases[at], kernels[at], values)
            values = ops.activations[activation](sums)
            if activation == "linear":
                slopes.append(())
            else:
                slopes.append(ops.columns(self._slope(activation, sums, values), self.frames))
        return inputs, slopes

    def _slope(self, activation: str, sums: Tensor, values: Tensor) -> Tensor:
        """Return the activation's derivative, given its inputs `sums` and its outputs `values`."""
        if activation == "tanh":
            return 1 - values * values
        if activation == "sigmoid":
            return values * (1 - values)
        if activation == "swish":
            return values + self.ops.activations["sigmoid"](sums) * (1 - values)
        positive = self.ops.positive(sums)
        if activation == "relu":
            return positive
        return 1 + values * (1 - positive)  # ELU
