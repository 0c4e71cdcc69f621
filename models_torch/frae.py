"""The FRAE twin."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.workloads.contract import Twin
from harness.workloads.frae import FraeSettings
from models_torch.frae_model import Frae
from models_torch.losses import squared_error

# Compile time grows with the chunk, and the overhead of calling it shrinks.
CHUNK_FRAMES = 4


def twin(settings: FraeSettings, mode: str) -> Twin:
    model = Frae(**settings.model_arguments())
    model.encoder.requires_grad_(settings.train_encoder or mode == "export")
    return Twin(model, squared_error, chunked_pass(model) if mode == "compile" else None)


def chunked_pass(model: Frae) -> Callable[[Tensor], Tensor]:
    """torch.compile unrolls Python loops, so one chunk of frames is compiled and called along the sequence."""

    @torch.compile(fullgraph=True, dynamic=False)
    def chunk(frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        result = model.scan(model.step, frames, state, ["output"])
        return result["output"], result["state"].clone()

    def forward(x: Tensor) -> Tensor:
        batch, length, channels = x.shape
        # Every call must look alike, or it compiles again: whole chunks, one layout, one kind of state.
        # The model is causal, so frames added at the end change nothing before them.
        padded = F.pad(x, (0, 0, 0, -length % CHUNK_FRAMES))
        chunks = padded.reshape(batch, -1, CHUNK_FRAMES, channels).transpose(0, 1).contiguous()
        state = model.initial_state(batch).requires_grad_(model.feedback_gradient and torch.is_grad_enabled())
        outputs = []
        for frames in chunks.unbind(0):
            output, state = chunk(frames, state)
            outputs.append(output)
        return torch.cat(outputs, 1)[:, :length]

    return forward
