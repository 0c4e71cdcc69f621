"""The codec that chooses each index by a search, as a torch module. It needs torch alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models_torch.twins.frae_model import ACTIVATIONS, Stack, scan_frames


class Codebook(nn.Module):
    """The vectors, and the fixed size of their unit in the signal."""

    scale: Tensor

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.codebook = nn.Parameter(torch.randn(size, width))
        self.register_buffer("scale", torch.ones(1))


class SearchCodec(nn.Module):
    """A feedback codec without an encoder network. It maps (batch, time, channels) to its reconstruction.

    For each frame it decodes every vector of the codebook, and keeps the one whose output is nearest:

        output = predictor(past outputs) + scale * (gain * code + skip(past codes) + network(code, past codes))

    The predictor is not trained. As long as it is stable, a decoder with other rounding stays in step.

    Args:
        channels: The number of values in a frame, and in a vector of the codebook.
        codebook_size: The number of vectors.
        hidden: The sizes of the network's hidden layers.
        activations: One for each hidden layer, or one for all, as in `Frae`.
        history: How many past outputs, and past codes, the state holds.
        feedback_gradient: Whether gradients flow back through the state into earlier frames.
        adaptive_gain: Whether the gain is 1 plus a linear function of the past codes' magnitudes. If not, it is 1.
    """

    def __init__(
        self,
        channels: int = 8,
        codebook_size: int = 64,
        hidden: Sequence[int] = (20, 20),
        activations: Sequence[str] = ("tanh",),
        history: int = 4,
        feedback_gradient: bool = True,
        adaptive_gain: bool = False,
    ) -> None:
        super().__init__()
        past = history * channels
        self.channels = channels
        self.state_size = 2 * past
        self.feedback_gradient = feedback_gradient
        self.codebook_size = codebook_size
        if len(activations) == 1:
            activations = list(activations) * len(hidden)
        (width, self.activation), *rest = [*zip(hidden, activations, strict=True), (channels, "linear")]
        self.quantiser = Codebook(codebook_size, channels)
        self.predictor = nn.Linear(past, channels, bias=False).requires_grad_(False)
        nn.init.zeros_(self.predictor.weight)
        self.gain = nn.Linear(past, channels) if adaptive_gain else None
        self.skip = nn.Linear(past, channels)
        # The network's first layer is in two parts, so that all candidates share the past's.
        self.context = nn.Linear(past, width)
        self.code = nn.Linear(channels, width, bias=False)
        self.decoder = Stack(width, rest)

    def forward(self, x: Tensor) -> Tensor:
        return scan_frames(self.step, x, self.initial_state(x.shape[0]), ["output"])["output"]

    def run(self, x: Tensor, state: Tensor | None = None) -> dict[str, Tensor]:
        """Return every frame's `output`, `indices` and `latents`, which are the chosen vectors, and the last `state`.

        Pass that state with the next part of the same signal to go on from there.
        """
        state = self.initial_state(x.shape[0]) if state is None else state
        return scan_frames(self.step, x, state, ["output", "latents", "indices"])

    def decode(self, indices: Tensor, state: Tensor | None = None) -> dict[str, Tensor]:
        """Return the `output` and the last `state` from the (batch, time) codebook indices alone."""
        state = self.initial_state(indices.shape[0]) if state is None else state
        return scan_frames(self.decode_step, self.quantiser.codebook[indices], state, ["output"])

    def step(self, frame: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Return what `run` does, for one frame of shape (batch, channels)."""
        with torch.no_grad():
            candidates = self._output(self.quantiser.codebook, state[:, None])
            indices = (candidates - frame[:, None]).square().sum(-1).argmin(-1)
        # The choice is decoded again, so that its value is exactly the one that a decoder computes.
        code = self.quantiser.codebook.index_select(0, indices)
        return {**self.decode_step(code, state), "latents": code, "indices": indices}

    def decode_step(self, code: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Return the `output` and the next `state` for one frame's code, of shape (batch, channels)."""
        output, past = self._output(code, state), self.state_size // 2
        if past == self.channels:
            state = torch.cat([output, code], -1)
        else:
            state = torch.cat([output, state[:, : past - self.channels], code, state[:, past : -self.channels]], -1)
        return {"output": output, "state": state if self.feedback_gradient else state.detach()}

    def initial_state(self, batch_size: int) -> Tensor:
        """Return the state before the first frame, which is zero."""
        return self.quantiser.scale.new_zeros(batch_size, self.state_size)

    def _output(self, code: Tensor, state: Tensor) -> Tensor:
        past_outputs, past_codes = state[..., : self.state_size // 2], state[..., self.state_size // 2 :]
        scaled = code if self.gain is None else code * (1 + self.gain(past_codes.abs()))
        prediction, skipped = self.predictor(past_outputs), self.skip(past_codes)
        hidden = ACTIVATIONS[self.activation](self.context(past_codes) + self.code(code))
        output: Tensor = prediction + self.quantiser.scale * (scaled + skipped + self.decoder(hidden))
        return output
