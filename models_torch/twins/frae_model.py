"""The feedback recurrent autoencoder as a torch module. It needs torch alone."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "swish": F.silu,
    "elu": F.elu,
    "linear": lambda values: values,
}


class Quantiser(nn.Module):
    """Returns each latent's nearest codebook vector and its index. The gradient passes straight through."""

    codebook: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("codebook", torch.randn(size, width))

    def forward(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        indices = (latent.detach()[:, None] - self.codebook).square().sum(-1).argmin(-1)
        # In this order the value is exactly the codebook's, so that a decoder stays in step with its encoder.
        return self.codebook[indices] + (latent - latent.detach()), indices


class Stack(nn.ModuleList):
    """Dense layers for inputs of this `width`, one for each (size, activation) in `units`."""

    def __init__(self, width: int, units: list[tuple[int, str]]) -> None:
        widths = [width, *(size for size, _ in units)]
        super().__init__(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.activations = [activation for _, activation in units]

    def forward(self, values: Tensor) -> Tensor:
        for layer, activation in zip(self, self.activations, strict=True):
            values = ACTIVATIONS[activation](layer(values))
        return values


class Frae(nn.Module):
    """The feedback recurrent autoencoder. It maps (batch, time, channels) to its reconstruction.

    Each frame is encoded to a small code and decoded again, with no look ahead. Encoder and decoder both also see the
    state, which is the latest reconstructions.

    Args:
        channels: The number of values in a frame.
        hidden: The sizes of the encoder's hidden layers. The decoder has them in reverse.
        activations: One for each hidden layer, or one for all: "tanh", "relu", "sigmoid", "swish", "elu" or "linear".
        latent: The number of values in a frame's code.
        latent_activation: The activation of the code.
        history: How many past reconstructions the state holds.
        feedback_gradient: Whether gradients flow back through the state into earlier frames.
        codebook_size: The number of vectors to which the code is quantised. With 0 it is not quantised.
    """

    def __init__(
        self,
        channels: int = 8,
        hidden: Sequence[int] = (20, 20),
        activations: Sequence[str] = ("tanh",),
        latent: int = 6,
        latent_activation: str = "swish",
        history: int = 1,
        feedback_gradient: bool = True,
        codebook_size: int = 0,
    ) -> None:
        super().__init__()
        self.channels = channels
        self.state_size = history * channels
        self.feedback_gradient = feedback_gradient
        self.codebook_size = codebook_size
        if len(activations) == 1:
            activations = list(activations) * len(hidden)
        units = list(zip(hidden, activations, strict=True))
        self.encoder = Stack(channels + self.state_size, [*units, (latent, latent_activation)])
        self.decoder = Stack(latent + self.state_size, [*units[::-1], (channels, "linear")])
        if codebook_size:
            self.quantiser = Quantiser(codebook_size, latent)

    def forward(self, x: Tensor) -> Tensor:
        return self.scan(self.step, x, None, ["output"])["output"]

    def run(self, x: Tensor, state: Tensor | None = None) -> dict[str, Tensor]:
        """Return every frame's `output`, `latents` and, with a codebook, `indices`, and the last `state`.

        Pass that state with the next part of the same signal to go on from there.
        """
        names = ["output", "latents"]
        if self.codebook_size:
            names.append("indices")
        return self.scan(self.step, x, state, names)

    def decode(self, indices: Tensor, state: Tensor | None = None) -> dict[str, Tensor]:
        """Return the `output` and the last `state` from the (batch, time) codebook indices alone."""
        return self.scan(self.decode_step, self.quantiser.codebook[indices], state, ["output"])

    def step(self, frame: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Return what `run` does, for one frame of shape (batch, channels)."""
        latents = self.encoder(torch.cat([frame, state], -1))
        if not self.codebook_size:
            return {**self.decode_step(latents, state), "latents": latents}
        code, indices = self.quantiser(latents)
        return {**self.decode_step(code, state), "latents": latents, "indices": indices}

    def decode_step(self, code: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Return the `output` and the next `state` for one frame's code, of shape (batch, latent)."""
        output = self.decoder(torch.cat([code, state], -1))
        state = output if self.state_size == self.channels else torch.cat([output, state[:, : -self.channels]], -1)
        return {"output": output, "state": state if self.feedback_gradient else state.detach()}

    def initial_state(self, batch_size: int) -> Tensor:
        """Return the state before the first frame, which is zero."""
        return next(self.parameters()).new_zeros(batch_size, self.state_size)

    def scan(
        self, step: Callable[..., dict[str, Tensor]], x: Tensor, state: Tensor | None, names: list[str]
    ) -> dict[str, Tensor]:
        """Return what `scan_frames` does. Without a state, it starts from the initial one."""
        return scan_frames(step, x, self.initial_state(x.shape[0]) if state is None else state, names)


def scan_frames(
    step: Callable[..., dict[str, Tensor]], x: Tensor, state: Tensor, names: list[str]
) -> dict[str, Tensor]:
    """Apply `step` to each frame of `x` in turn. Return the results with these `names`, and the last state."""
    results = []
    # Indexing x[:, t] instead would make the backward pass quadratic whenever x needs a gradient.
    for frame in x.unbind(1):
        results.append(step(frame, state))
        state = results[-1]["state"]
    return {name: torch.stack([result[name] for result in results], 1) for name in names} | {"state": state}
