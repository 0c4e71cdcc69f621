"""Laying a FRAE out for the Numba kernels, and running its groups of sequences on torch's number of threads."""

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
    """The outputs, and the codebook's indices by group, frame and lane."""
    y = torch.from_numpy(np.empty(x.shape, np.float32))  # NumPy asks for huge pages, which saves most page faults
    indices = torch.zeros(-(-len(x) // LANES), 1 if codebook is None else x.shape[1], LANES, dtype=torch.int32)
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
    transposes = [_tiled(kernel.T, np.zeros(kernel.shape[1], np.float32)) for kernel in map(_array, weights[::2])]
    starts = np.cumsum([0, *map(len, transposes)])
    shapes = [(_whole(rows, 2), 1 + _whole(columns, 2)) for rows, columns in (kernel.shape for kernel in weights[::2])]
    sizes = [rows * columns for rows, columns in shapes]
    d_x = torch.empty_like(x if needs_d_x else x[:0])
    shared = np.concatenate(transposes), starts, network.feedback_gradient, _array(d_y), d_x.numpy()

    def group_sums(*arguments: object) -> np.ndarray:
        sums = _zero_vectors(sum(sizes))
        cpu_kernels.backward(*arguments, *shared, sums)
        return np.einsum("ij->i", sums.reshape(-1, LANES))

    totals = torch.from_numpy(np.sum(_run(group_sums, network, weights, codebook, indices, x, y), 0)).split(sizes)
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
    """Each group's result. A thread takes the next group when it is free, since torch's own may still be spinning."""
    (layers, rows), threads = _layout(network), torch.get_num_threads()
    matrices = np.concatenate([_tiled(*map(_array, weights[at : at + 2])) for at in range(0, len(weights), 2)])
    vectors = np.zeros((0, 0), np.float32) if codebook is None else _array(codebook.contiguous())
    by_group, series = indices.numpy(), (_array(x), _array(y))
    results, waiting = [None] * len(by_group), iter(range(len(by_group)))

    def work() -> None:
        for group in waiting:
            tape = _zero_vectors(rows * STRIDE)
            results[group] = kernel(group * LANES, tape, layers, matrices, vectors, by_group[group], *series)

    others = [_pool(threads).submit(work) for _ in range(1, min(threads, len(by_group)))]
    work()
    for other in others:
        other.result()
    return results


@cache
def _layout(network: Network) -> tuple[np.ndarray, int]:
    """The table of layers, and how many rows the tape has. A layer writes its outputs into the next one's inputs."""
    widths = [*network.inputs, network.outputs[-1]]
    first = network.state + _whole(max(widths), TILE)
    values = np.cumsum([first, *(_whole(width, TILE) for width in widths)])
    slopes = np.cumsum([values[-1], *(_whole(width, 2) for width in network.outputs)])
    sizes = [_whole(rows, TILE) * (columns + 1) for rows, columns in zip(network.outputs, network.inputs, strict=True)]
    columns = network.inputs, network.outputs, network.activations, np.cumsum([0, *sizes])[:-1]
    return np.stack([*columns, values[:-2], values[1:-1], slopes[:-1]], 1).astype(np.int64), int(slopes[-1])


def _tiled(kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    padded = np.zeros((_whole(len(kernel), TILE), 1 + kernel.shape[1]), np.float32)
    padded[: len(kernel), 0], padded[: len(kernel), 1:] = bias, kernel
    return padded.reshape(-1, TILE, padded.shape[1]).swapaxes(1, 2).ravel()


def _zero_vectors(count: int) -> np.ndarray:
    """Aligned, since a vector that straddles two cache lines takes twice as long to load."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    return spare[-spare.ctypes.data % _ALIGNMENT // spare.itemsize :][: count * LANES]


def _whole(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().numpy()


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Denormal numbers are flushed in each thread by itself."""
    return ThreadPoolExecutor(threads - 1, initializer=torch.set_flush_denormal, initargs=(True,))
