"""The fused pass on the CPU: it lays a FRAE out for the Numba kernels, and runs those on torch's number of threads.

The batch is cut into groups of `LANES` sequences, and a kernel takes one group.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from models_torch.twins.fused import cpu_kernels
from models_torch.twins.fused.cpu_kernels import STRIDE, TILE
from models_torch.twins.fused.lanes import LANES
from models_torch.twins.fused.network import Network

_ALIGNMENT = 64


def forward(network: Network, weights: Sequence[Tensor], codebook: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the chosen codebook indices by group, frame and lane."""
    y = torch.from_numpy(np.empty(x.shape, np.float32))  # NumPy asks for huge pages, which saves most page faults
    groups = _round_up(len(x), LANES) // LANES
    indices = torch.zeros(groups, 1 if codebook is None else x.shape[1], LANES, dtype=torch.int32)
    _run(cpu_kernels.forward, network, weights, codebook, indices, x, y)
    return y, indices


def backward(
    network: Network,
    weights: Sequence[Tensor],
    codebook: Tensor | None,
    x: Tensor,
    y: Tensor,
    indices: Tensor,
    d_y: Tensor,
    needs_d_x: bool,
) -> tuple[Tensor | None, list[Tensor]]:
    """Return the gradient of `x` if it is needed, and that of each weight."""
    kernels = [_array(kernel) for kernel in weights[::2]]
    transposes = [_tiled(kernel.T, np.zeros(kernel.shape[1], np.float32)) for kernel in kernels]
    starts = np.cumsum([0, *map(len, transposes)])
    # A layer's gradients are summed in tiles of two by two, after one column for the bias.
    shapes = [(_round_up(kernel.shape[0], 2), 1 + _round_up(kernel.shape[1], 2)) for kernel in kernels]
    sizes = [rows * columns for rows, columns in shapes]
    d_x = torch.empty_like(x if needs_d_x else x[:0])
    shared = np.concatenate(transposes), starts, network.feedback_gradient, _array(d_y), d_x.numpy()

    def group_sums(*arguments: object) -> np.ndarray:
        sums = _zero_vectors(sum(sizes))
        cpu_kernels.backward(*arguments, *shared, sums)
        return np.einsum("ij->i", sums.reshape(-1, LANES))

    by_group = _run(group_sums, network, weights, codebook, indices, x, y)
    totals = torch.from_numpy(np.sum(by_group, 0)).split(sizes)
    gradients = []
    for total, shape, rows, columns in zip(totals, shapes, network.outputs, network.inputs, strict=True):
        gradients += [total.view(shape)[:rows, 1 : 1 + columns], total.view(shape)[:rows, 0]]
    return d_x if needs_d_x else None, gradients


def _run(
    kernel: Callable[..., Any],
    network: Network,
    weights: Sequence[Tensor],
    codebook: Tensor | None,
    indices: Tensor,
    x: Tensor,
    y: Tensor,
) -> list[Any]:
    """Call the kernel for each group of sequences, and return what each call returned.

    A thread takes the next group whenever it is free. Equal shares would not do, since torch's own threads may still be
    spinning on some cores.
    """
    layers, tape_rows = _layout(network)
    threads = torch.get_num_threads()
    arrays = [_array(weight) for weight in weights]
    matrices = np.concatenate([_tiled(*layer) for layer in zip(arrays[0::2], arrays[1::2], strict=True)])
    vectors = np.zeros((0, 0), np.float32) if codebook is None else _array(codebook.contiguous())
    by_group = indices.numpy()
    series = (_array(x), _array(y))
    results = [None] * len(by_group)
    waiting = iter(range(len(by_group)))

    def work() -> None:
        for group in waiting:
            tape = _zero_vectors(tape_rows * STRIDE)
            results[group] = kernel(group * LANES, tape, layers, matrices, vectors, by_group[group], *series)

    others = [_pool(threads).submit(work) for _ in range(1, min(threads, len(by_group)))]
    work()
    for other in others:
        other.result()
    return results


@cache
def _layout(network: Network) -> tuple[np.ndarray, int]:
    """Return the kernels' table of layers, and how many rows the tape has.

    The tape holds the state's gradient and spare rows, then each layer's inputs, and then each layer's slopes.
    A layer writes its outputs into the next one's inputs.
    """
    widths = [*network.inputs, network.outputs[-1]]
    first_value_row = network.state + _round_up(max(widths), TILE)
    value_rows = np.cumsum([first_value_row, *(_round_up(width, TILE) for width in widths)])
    slope_rows = np.cumsum([value_rows[-1], *(_round_up(width, 2) for width in network.outputs)])
    matrix_sizes = [
        _round_up(outputs, TILE) * (inputs + 1) for outputs, inputs in zip(network.outputs, network.inputs, strict=True)
    ]
    table = np.zeros((len(network.outputs), cpu_kernels.TABLE_COLUMNS), np.int64)
    table[:, cpu_kernels.INPUTS] = network.inputs
    table[:, cpu_kernels.OUTPUTS] = network.outputs
    table[:, cpu_kernels.ACTIVATION] = network.activations
    table[:, cpu_kernels.WEIGHTS] = np.cumsum([0, *matrix_sizes[:-1]])
    table[:, cpu_kernels.INPUT_ROW] = value_rows[:-2]
    table[:, cpu_kernels.OUTPUT_ROW] = value_rows[1:-1]
    table[:, cpu_kernels.SLOPE_ROW] = slope_rows[:-1]
    return table, int(slope_rows[-1])


def _tiled(kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return a layer's weights as a flat array: for each `TILE` outputs, their biases and then each input's weights."""
    padded = np.zeros((_round_up(len(kernel), TILE), 1 + kernel.shape[1]), np.float32)
    padded[: len(kernel), 0] = bias
    padded[: len(kernel), 1:] = kernel
    return padded.reshape(-1, TILE, padded.shape[1]).swapaxes(1, 2).ravel()


def _zero_vectors(count: int) -> np.ndarray:
    """Return `count` vectors of zeros as one flat array, aligned to the cache's lines.

    A vector that straddles two lines takes twice as long to load.
    """
    spare = np.zeros((count + 1) * LANES, np.float32)
    start = (-spare.ctypes.data % _ALIGNMENT) // spare.itemsize
    return spare[start : start + count * LANES]


def _round_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Return the threads that work beside the caller's. Each must turn on the flushing of denormal numbers itself."""
    return ThreadPoolExecutor(threads - 1, initializer=torch.set_flush_denormal, initargs=(True,))
