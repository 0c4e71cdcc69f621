"""The FRAE's tuned pass: one differentiable op that calls a chunk of frames along the sequence, forward and back."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.workloads.builtin.frae.chunks import Chunks, Ops
from harness.workloads.builtin.frae.description import FraeSettings
from models_torch.twins.frae_model import ACTIVATIONS, Frae

# torch.compile unrolls a chunk, so its start grows with it, and the overhead of calling it shrinks.
COMPILED_FRAMES = 5
# A CUDA graph pays for each kernel alone, and a longer chunk shares its large products among more frames.
CAPTURED_FRAMES = 50


def _nearest(latents: Tensor, codebook: Tensor) -> Tensor:
    return codebook[(latents - codebook[:, :, None]).square().sum(1).argmin(0)].T.to(latents.dtype)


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
    def __init__(self, model: Frae, settings: FraeSettings, compiled: bool) -> None:
        self.model, self.frames = model, COMPILED_FRAMES if compiled else min(CAPTURED_FRAMES, settings.window)
        # Inductor's vectorised tanh is several times slower than its sigmoid.
        quicker = {"tanh": lambda values: 2 * torch.sigmoid(2 * values) - 1} if compiled else {}
        chunks = Chunks(settings, _ops(ACTIVATIONS | quicker), self.frames)

        def backward(sums: list[Tensor], *arguments: Any) -> Tensor:
            d_state, parts = chunks.backward(*arguments)
            for total, part in zip(sums, parts, strict=True):
                total.add_(part)
            return d_state

        # Calling a chunk's many small kernels from C++ instead of Python. On a GPU that needs the CUDA toolkit.
        self.flags: dict[str, Any] = {"cpp_wrapper": True} if compiled and not torch.cuda.is_initialized() else {}
        functions: list[Callable[..., Any]] = [chunks.forward, backward]
        self.forward_chunk, self.backward_chunk = (
            torch.compile(function, fullgraph=True, dynamic=False, options=self.flags) if compiled else function
            for function in functions
        )

    def __call__(self, x: Tensor) -> Tensor:
        (batch, length, channels), device = x.shape, x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        # Every call must look alike, or it compiles again. The model is causal, so padding changes nothing before it.
        padded = F.pad(x.to(dtype), (0, 0, 0, -length % self.frames)) if length % self.frames else x.to(dtype)
        blocks = padded.reshape(batch, -1, self.frames, channels).permute(1, 3, 2, 0)
        layers: list[Any] = [*self.model.encoder, *self.model.decoder]
        weights = [weight for layer in layers for weight in (layer.weight, layer.bias[:, None])]
        with torch.autocast(device, enabled=False):
            outputs = _Loop.apply(self, blocks.contiguous().flatten(2), batch, *weights)
        return outputs.view(blocks.shape).permute(3, 0, 2, 1).reshape(padded.shape)[:, :length]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, owner: ChunkedPass, frames: Tensor, batch: int, *exact: Tensor) -> Tensor:
        model, weights = owner.model, [weight.detach().to(frames.dtype, copy=True) for weight in exact]
        codebook = model.quantiser.codebook if model.codebook_size else None
        state, outputs, tape = frames.new_zeros(model.state_size, batch), [], []
        for chunk in frames.unbind():
            state, output, codes, states = owner.forward_chunk(weights, codebook, chunk, state)
            outputs.append(output)
            tape.append((chunk, codes, states))
        ctx.owner, ctx.weights, ctx.tape, ctx.zero = owner, weights, tape, torch.zeros_like(state)
        return torch.stack(outputs)

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        d_state, sums = ctx.zero, [torch.zeros_like(weight, dtype=torch.float32) for weight in ctx.weights]
        for kept, d_output in zip(reversed(ctx.tape), reversed(d_outputs.contiguous().unbind()), strict=True):
            d_state = ctx.owner.backward_chunk(sums, ctx.weights, *kept, d_output, d_state)
        return None, None, None, *sums
