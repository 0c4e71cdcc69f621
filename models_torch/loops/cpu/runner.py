"""The `Runner` that calls a step's kernel for each group of `LANES` sequences, on torch's number of threads."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.loops.step import Inputs, Results, Step
from models_torch.loops.cpu.lanes import LANES
from models_torch.loops.cpu.memory import empty
from models_torch.loops.cpu.source import KernelSource
from models_torch.loops.cpu.threads import in_threads
from models_torch.loops.kernel_files import load_kernel

# A larger layer no longer fits the cache, and then torch's own products are as good.
MOST_WEIGHTS = 2**17


def prepared(step: Step) -> Step:
    step.check_layer_sizes(MOST_WEIGHTS)
    return step


def run(step: Step, inputs: Inputs) -> Results:
    source, kernel = _kernel_of(step)
    batch, length = len(inputs.states[0]), inputs.length
    groups = math.ceil(batch / LANES)
    states = [state.detach().clone(memory_format=torch.contiguous_format) for state in inputs.states]
    frames = [_with_dense_rows(inputs.frames[at]) for at in source.frames]
    is_batch_first = bool(inputs.frames) and inputs.frames[0].stride(0) < inputs.frames[0].stride(1)
    outputs = [_series(length, batch, step.width(value), is_batch_first) for value in step.outputs]
    weights = np.concatenate([np.zeros(0, np.float32), *(weight.detach().numpy().ravel() for weight in inputs.weights)])
    kept = inputs.kept
    if kept is None:
        kept = empty(groups * length * sum(step.kept_widths) * LANES).reshape(groups, -1)
    series = [*(state.numpy()[None] for state in states), *frames, *outputs]
    totals: list[Any] = [None] * groups

    def run_group(group: int) -> None:
        sequences = min(LANES, batch - group * LANES)
        sums = empty(source.sum_starts[-1])
        sums.fill(0)
        kernel(group * LANES, sequences, length, empty(source.tape_rows * LANES), weights, kept[group], sums, *series)
        totals[group] = _without_lanes(source, sums, sequences)

    in_threads(run_group, groups)
    summed = [torch.from_numpy(np.sum(each, 0)) for each in zip(*totals, strict=True)]
    return Results(states, [torch.from_numpy(output) for output in outputs], summed, kept)


@functools.cache
def _kernel_of(step: Step) -> tuple[KernelSource, Callable[..., None]]:
    source = KernelSource(step)
    return source, load_kernel(source.text(), Path(__file__).parent).kernel


def _without_lanes(source: KernelSource, sums: np.ndarray, sequences: int) -> list[np.ndarray]:
    """Return each total of one group, summed over the lanes that hold a sequence."""
    totals = []
    for total, start, lanes in zip(source.step.totals, source.sum_starts, source.sum_lanes, strict=False):
        shape = source.step.total_shape(total)
        by_lane = sums[start : start + math.prod(shape) * lanes].reshape(*shape, lanes)
        totals.append(np.einsum("...i->...", by_lane[..., :sequences]))
    return totals


def _with_dense_rows(x: Tensor) -> np.ndarray:
    """Return (time, batch, width) as an array in which each sequence's frame is contiguous."""
    return (x if x.stride(2) == 1 or x.shape[2] == 1 else x.contiguous()).detach().numpy()


def _series(length: int, batch: int, width: int, is_batch_first: bool) -> np.ndarray:
    """Return an empty (time, batch, width)."""
    flat = empty(length * batch * width)
    return flat.reshape(batch, length, width).swapaxes(0, 1) if is_batch_first else flat.reshape(length, batch, width)
