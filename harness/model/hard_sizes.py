"""Sizes that look for trouble: those around what a graph assumes or compares a size with, and far larger ones."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from harness.graph.guards import Assumption, Guard, Term
from harness.model.cases import Difficulty
from harness.model.hard_values import HardInput
from harness.model.inputs import Axes, Places, attempt, inputs_at, size_of
from harness.model.source import Interface
from harness.workloads.signatures import Run, Tensors

_FAR = 1031
_GROWTH = 4
_MOST_CONSTANTS = 8
_LARGEST_SEARCHED = 2**24
_LONG_SIZES = np.geomspace(2 * _FAR, _LARGEST_SEARCHED, 500).astype(int)
# A size is not tried if the source would take longer on it, or its tensors would be larger.
_MOST_SECONDS = 4.0
_MOST_BYTES = 50e6


def hard_sizes(
    example: Tensors, axes: Axes, assumptions: Sequence[Assumption], constants: Sequence[int]
) -> dict[str, set[int]]:
    """Return the sizes to try, by axis."""
    sizes = {}
    for axis, places in axes.items():
        size = size_of(example, places)
        wanted = {_GROWTH * size + 1}
        if axis != "batch":
            wanted |= {2, 3, size + 2, size + 3, 32 * (size // 32 + 1), far_size(example, places)}
            wanted |= {constant + step for constant in constants[-_MOST_CONSTANTS:] for step in (-1, 0, 1)}
        for assumption in assumptions:
            wanted.update(_around_failure(assumption, example, places))
        sizes[axis] = wanted
    return sizes


def far_size(example: Tensors, places: Places) -> int:
    return max(_FAR, _GROWTH * size_of(example, places) + 1)


def refused_sizes(guard: Guard, example: Tensors, places: Places) -> list[int]:
    """Return sizes of one axis that the guard refuses while the others are the example's, the nearest first."""
    size = size_of(example, places)
    numbers = [abs(each) for each in guard.condition.walk() if isinstance(each, int)]
    near = [np.arange(max(1, centre - 64), centre + 65) for centre in (size, *numbers) if centre < _LARGEST_SEARCHED]
    sizes = np.unique(np.concatenate([np.arange(1, 2 * _FAR), *near, _LONG_SIZES]))

    def read(leaf: Term) -> Any:
        name, axis = leaf.operands
        return sizes if (name, axis) in places else example[name].shape[axis]

    with np.errstate(all="ignore"):
        refused = sizes[np.broadcast_to(guard.condition.evaluate(np, read), sizes.shape)]
    return [int(each) for each in refused[np.argsort(np.abs(refused - size), kind="stable")]]


def refuses_all_long_inputs(guard: Guard, example: Tensors, axes: Axes) -> bool:
    """Return whether the guard is an upper limit on some axis."""
    longest = set(_LONG_SIZES[-50:].tolist())
    return any(longest <= set(refused_sizes(guard, example, places)) for places in axes.values())


def _around_failure(assumption: Assumption, example: Tensors, places: Places) -> list[int]:
    """Return the nearest size at which the assumption fails, and its neighbour. A branch gets a few more."""
    refused = refused_sizes(assumption.guard, example, places)
    if not refused:
        return []
    neighbour = refused[0] + (1 if refused[0] < size_of(example, places) else -1)
    return [neighbour, *refused[: 3 if assumption.is_branch else 1]]


def run_at_sizes(
    run: Run, interface: Interface, axis: str, sizes: Iterable[int]
) -> dict[str, tuple[HardInput, Tensors]]:
    """Run the source at these sizes of an axis, smallest first, until that gets too costly. Return what it takes."""
    ran = {}
    previous = size_of(interface.example, interface.axes[axis])
    seconds = volume = 0.0
    waiting = sorted({previous, *sizes})
    while waiting:
        # Steps are kept small, so that the cost of each can be foreseen from the one before.
        size = waiting.pop(0) if waiting[0] <= _GROWTH * previous + 1 else _GROWTH * previous
        growth = size / previous
        if growth > 1 and (seconds * growth**2 > _MOST_SECONDS or volume * growth > _MOST_BYTES):
            break
        sized = inputs_at({axis: [size]}, interface.example, interface.axes, interface.scaling)
        title, inputs = next(sized, (None, interface.example))
        started = time.process_time()
        outputs = attempt(run, inputs)
        seconds = time.process_time() - started
        volume = sum(x.nbytes for x in (*inputs.values(), *(outputs or {}).values()))
        previous = max(size, 8)
        if title and outputs is not None:
            ran[title] = HardInput(inputs, Difficulty.HARD), outputs
    return ran
