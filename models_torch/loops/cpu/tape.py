"""Moving a group's values between arrays and its tape, which is a flat array of vectors."""

import math
from typing import Any

import numpy as np

from models_torch.loops.cpu.lanes import LANES, inlined, load, prefetch, spread, store, where_less
from models_torch.loops.cpu.transposes import BLOCK, gather_block, scatter_block

Array = np.ndarray


@inlined
def copy(source: Array, start: int, target: Array, at: int, count: int) -> None:
    for row in range(count):
        store(target, at + row, load(source, start + row))


@inlined
def read(series: Array, time: int, first: int, tape: Array, at: int, width: int, ahead: int) -> None:
    """Copy a frame of the sequences from `first` on into their lanes. Lanes past the batch repeat its last sequence.

    The frame `ahead` further is fetched meanwhile: there are more sequences than the CPU follows by itself.
    """
    last = series.shape[1] - 1
    prefetch(series, time + ahead, first, width)
    if first + LANES - 1 <= last and width >= BLOCK:
        for start in range(0, width, BLOCK):
            column = min(start, width - BLOCK)
            gather_block(series, time, first, column, tape, at + column)
        return
    for lane in range(LANES):
        frame = series[time, min(first + lane, last)]
        for column in range(width):
            tape[np.uint64((at + column) * LANES + lane)] = frame[column]


@inlined
def write(series: Array, time: int, first: int, tape: Array, at: int, width: int, ahead: int) -> None:
    """Do the reverse of `read`."""
    sequences = min(LANES, series.shape[1] - first)
    prefetch(series, time + ahead, first, width)
    if sequences == LANES and width >= BLOCK:
        for start in range(0, width, BLOCK):
            column = min(start, width - BLOCK)
            scatter_block(series, time, first, column, tape, at + column)
        return
    for lane in range(sequences):
        frame = series[time, first + lane]
        for column in range(width):
            frame[column] = tape[np.uint64((at + column) * LANES + lane)]


@inlined
def clear(tape: Array, at: int, count: int, sequences: int) -> None:
    """Set the lanes past the group's last sequence to zero, so that they add nothing to a total."""
    for row in range(at, at + count):
        for lane in range(sequences, LANES):
            tape[np.uint64(row * LANES + lane)] = 0.0


@inlined
def nearest(tape: Array, source: int, target: int, codebook: Array, at: int, size: int, width: int) -> None:
    """Write the nearest of the `size` rows from `codebook[at]` on, for each lane."""
    least: Any = spread(math.inf)
    chosen: Any = spread(0.0)
    for index in range(size):
        distance = spread(0.0)
        for row in range(width):
            gap = load(tape, source + row) - codebook[np.uint64(at + index * width + row)]
            distance = distance + gap * gap
        chosen = where_less(distance, least, index, chosen)
        least = where_less(distance, least, distance, least)
    store(tape, target, chosen)
    for lane in range(LANES):
        start = at + int(tape[target * LANES + lane]) * width
        for row in range(width):
            tape[(target + row) * LANES + lane] = codebook[start + row]
