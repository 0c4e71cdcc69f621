"""The `Runner` whose chunks go from state to state in a Triton kernel. torch does the rest, a chunk at once."""

import functools
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harness.loops.chunks import Chunk, Values
from harness.loops.hoisting import with_products_split
from harness.loops.step import Inputs, NotCovered, Results, Step
from models_torch.loops.chunked import chunk_function, run_in_chunks, torch_ops
from models_torch.loops.gpu.source import KernelSource, padded
from models_torch.loops.kernel_files import load_kernel

_WEIGHTS_IN_A_WARP = 32 * 128
_MOST_WARPS = 16
# Frames times sequences in one chunk, which bounds the memory of its values.
_MOST_COLUMNS = 2**19


class KernelChunk(Chunk):
    def __init__(self, step: Step) -> None:
        super().__init__(step, torch_ops())
        self.source = KernelSource(self)
        self.warps = padded(max(1, math.ceil(self.source.weights_held() / _WEIGHTS_IN_A_WARP)))

    @functools.cached_property
    def kernel(self) -> Any:
        return load_kernel(self.source.text(), Path(__file__).parent).kernel

    def advance(self, count: int, batch: Any, whole: Values, states: list[Tensor]) -> list[Tensor]:
        states = [state.T.clone(memory_format=torch.contiguous_format) for state in states]
        given = [whole.of[value].T.contiguous() for value in self.source.handed_in]
        collected = [states[0].new_empty(count * batch, self.step.width(value)) for value in self.stages.collected]
        self.kernel[(batch,)](
            count, batch, *states, *given, *whole.weights, *collected, num_warps=min(self.warps, _MOST_WARPS)
        )
        whole.of |= {value: x.T for value, x in zip(self.stages.collected, collected, strict=True)}
        return [state.T for state in states]


chunk_of = functools.cache(KernelChunk)


def prepared(step: Step) -> Step:
    step = with_products_split(step)
    chunk = chunk_of(step)
    if chunk.warps > _MOST_WARPS:
        raise NotCovered(
            f"its dense layers are too large to gain: padded to powers of two they have "
            f"{chunk.source.weights_held():,} weights, and a GPU's registers hold {_MOST_WARPS * _WEIGHTS_IN_A_WARP:,}"
        )
    return step


def run(step: Step, inputs: Inputs) -> Results:
    chunk, batch = chunk_of(step), len(inputs.states[0])
    size = min(inputs.length, math.ceil(_MOST_COLUMNS / batch))
    with torch.cuda.device_of(inputs.states[0]):
        return run_in_chunks(chunk, size, inputs, lambda count, arguments: chunk_function(chunk, count, batch))
