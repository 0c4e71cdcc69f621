"""The FRAE's pass for torch's tuned arms: one differentiable op that goes through the frames a chunk at a time.

The mathematics of a chunk is shared with TensorFlow, in `harness.workloads.builtin.frae.chunks`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.workloads.builtin.frae.chunks import Chunks, Ops
from harness.workloads.builtin.frae.description import FraeSettings
from models_torch.twins.frae_model import ACTIVATIONS, Frae

# torch.compile unrolls a chunk, so a longer one takes longer to compile, but is called less often.
COMPILED_FRAMES = 5
# A CUDA graph pays for each kernel alone, and a longer chunk shares its large products among more frames.
CAPTURED_FRAMES = 50


def _nearest(latents: Tensor, codebook: Tensor) -> Tensor:
    """Return the codebook vector nearest to each column of `latents`."""
    distances = (latents - codebook[:, :, None]).square().sum(1)
    return codebook[distances.argmin(0)].T.to(latents.dtype)


def _tanh_by_sigmoid(values: Tensor) -> Tensor:
    """Return tanh by way of the sigmoid, since Inductor's vectorised tanh is several times slower than that."""
    return 2 * torch.sigmoid(2 * values) - 1


def _ops(activations: dict[str, Callable[[Tensor], Tensor]]) -> Ops:
    return Ops(
        affine=torch.addmm,
        concat=torch.cat,
        columns=lambda values, count: values.chunk(count, 1),
        transpose=torch.t,
        row_sums=lambda values: values.sum(1, keepdim=True),
        positive=lambda values: (values > 0).to(values.dtype),
        nearest=_nearest,
        activations=activations,
    )


class ChunkedPass:
    """Stands in for calling the model. Its chunks are `compiled`, or else sized for a CUDA graph."""

    def __init__(self, model: Frae, settings: FraeSettings, compiled: bool) -> None:
        self.model = model
        self.frames = COMPILED_FRAMES if compiled else min(CAPTURED_FRAMES, settings.window)
        activations = dict(ACTIVATIONS)
        if compiled:
            activations["tanh"] = _tanh_by_sigmoid
        chunks = Chunks(settings, _ops(activations), self.frames)

        def backward(sums: list[Tensor], *arguments: Any) -> Tensor:
            """Add the chunk's weight gradients to `sums`, and return the gradient of the state before it."""
            d_state, parts = chunks.backward(*arguments)
            for total, part in zip(sums, parts, strict=True):
                total.add_(part)
            return d_state

        self.flags: dict[str, Any] = {}
        self.forward_chunk: Callable[..., Any] = chunks.forward
        self.backward_chunk: Callable[..., Any] = backward
        if compiled:
            # This calls a chunk's many small kernels from C++, not Python. On a GPU it would need the CUDA toolkit.
            if not torch.cuda.is_initialized():
                self.flags["cpp_wrapper"] = True
            self.forward_chunk = torch.compile(chunks.forward, fullgraph=True, dynamic=False, options=self.flags)
            self.backward_chunk = torch.compile(backward, fullgraph=True, dynamic=False, options=self.flags)

    def __call__(self, x: Tensor) -> Tensor:
        batch, length, channels = x.shape
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        # Every call must look alike, or it compiles again. The model is causal, so padding changes nothing before it.
        padded = x.to(dtype)
        if length % self.frames:
            padded = F.pad(padded, (0, 0, 0, -length % self.frames))
        blocks = padded.reshape(batch, -1, self.frames, channels).permute(1, 3, 2, 0)
        layers: list[Any] = [*self.model.encoder, *self.model.decoder]
        weights = [weight for layer in layers for weight in (layer.weight, layer.bias[:, None])]
        with torch.autocast(device, enabled=False):
            outputs = _Loop.apply(self, blocks.contiguous().flatten(2), batch, *weights)
        return outputs.view(blocks.shape).permute(3, 0, 2, 1).reshape(padded.shape)[:, :length]


class _Loop(torch.autograd.Function):
    """The loop over the chunks, forward and backward. `frames` is (chunks, channels, frames x batch)."""

    @staticmethod
    def forward(ctx: Any, owner: ChunkedPass, frames: Tensor, batch: int, *parameters: Tensor) -> Tensor:
        model = owner.model
        weights = [weight.detach().to(frames.dtype, copy=True) for weight in parameters]
        codebook = model.quantiser.codebook if model.codebook_size else None
        state = frames.new_zeros(model.state_size, batch)
        outputs = []
        tape = []
        for chunk in frames.unbind():
            state, output, codes, states = owner.forward_chunk(weights, codebook, chunk, state)
            outputs.append(output)
            tape.append((chunk, codes, states))
        ctx.owner = owner
        ctx.weights = weights
        ctx.tape = tape
        ctx.d_last_state = torch.zeros_like(state)
        return torch.stack(outputs)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        d_state = ctx.d_last_state
        sums = [torch.zeros_like(weight, dtype=torch.float32) for weight in ctx.weights]
        for kept, d_output in zip(reversed(ctx.tape), reversed(d_outputs.contiguous().unbind()), strict=True):
            d_state = ctx.owner.backward_chunk(sums, ctx.weights, *kept, d_output, d_state)
        return None, None, None, *sums
