"""Splitting the user's data into the examples that calibrate a file and those that measure it."""

import math
from dataclasses import dataclass

import numpy as np

from harness.model.source import Interface, UserData
from harness.model.user_data import batch_axes_of, cut_pieces, named_as_inputs
from harness.workloads.batch_layout import Key, Tree, filled, only_part
from harness.workloads.signatures import Tensors

_MOST_CALIBRATED, _MOST_MEASURED = 512, 2048
_MOST_VALUES = 16_000_000


@dataclass(frozen=True)
class Examples:
    """Inputs of the file's shapes, in batches."""

    origin: str
    calibration: list[Tensors]
    calibration_count: int
    held_out: list[Tensors]
    """It is empty if there is no example that calibration does not see."""
    held_out_count: int
    targets: list[Tree]
    """For each held-out batch. They are None if the data has none."""


def split_examples(data: UserData, interface: Interface) -> Examples:
    """Draw both parts from all over the data, which is often sorted by class, unless it comes in two parts."""
    if data.held_out:
        calibration = cut_pieces(data, interface)
        inputs = [{name: data.held_out[name] for name in interface.example}] if data.is_held_out_apart else []
        count = sum(len(next(iter(each.values()))) for each in inputs)
        return Examples(data.origin, calibration, len(calibration), inputs, count, [data.held_out] * len(inputs))
    generator = np.random.default_rng(0)
    training = measured = _Rows(named_as_inputs(data.arrays, interface), interface)
    seen = training.shuffled(generator)
    if data.validation:
        measured = _Rows(data.validation, interface)
        unseen = measured.shuffled(generator)
    else:
        half = math.ceil(len(seen) / training.together / 2) * training.together
        seen, unseen = np.split(seen, [min(half, training.most(_MOST_CALIBRATED))])
    seen, unseen = training.in_batches(seen, _MOST_CALIBRATED), measured.in_batches(unseen, _MOST_MEASURED)
    layout = data.targets or measured.other_arrays()
    return Examples(
        origin=data.origin,
        calibration=[training.inputs(rows) for rows in seen],
        calibration_count=len(np.unique(seen)),
        held_out=[measured.inputs(rows) for rows in unseen],
        held_out_count=len(np.unique(unseen)),
        targets=[filled(layout, measured.take(rows)) for rows in unseen],
    )


class _Rows:
    """Whole arrays, from which batches of the example's size are taken."""

    def __init__(self, arrays: Tensors, interface: Interface) -> None:
        self._arrays, self._example = arrays, interface.example
        self._axes = {name: axis for name, axis in batch_axes_of(interface).items() if self._example[name].ndim}
        self.count = min((arrays[name].shape[axis] for name, axis in self._axes.items()), default=1)
        self._size = max((self._example[name].shape[axis] for name, axis in self._axes.items()), default=1)
        self._others = [
            name for name, x in arrays.items() if name not in self._example and x.shape[:1] == (self.count,)
        ]
        first = next(iter(self._example.values()))
        may_be_frames = "batch" not in interface.axes or (first.ndim <= 2 and first.dtype.kind == "f")
        self.together = self._size if may_be_frames else 1
        """How many rows stay in their order. Those of a model without a batch are one sequence."""

    def shuffled(self, generator: np.random.Generator) -> np.ndarray:
        runs = max(1, self.count // self.together)
        return generator.permutation(np.arange(runs * self.together).reshape(runs, -1) % self.count).ravel()

    def most(self, wanted: int) -> int:
        """Return how many examples are taken at most: fewer of large ones, but always a batch."""
        batches = _MOST_VALUES // max(1, sum(x.size for x in self._example.values()))
        return max(1, min(wanted // self._size, batches)) * self._size

    def in_batches(self, rows: np.ndarray, wanted: int) -> np.ndarray:
        """Return the rows of each whole batch. Too few for one batch are repeated."""
        rows = rows[: self.most(wanted)]
        return np.resize(rows, (max(len(rows) // self._size, min(1, len(rows))), self._size))

    def take(self, rows: np.ndarray) -> Tensors:
        axes = dict.fromkeys(self._others, 0) | self._axes
        taken = {}
        for name, x in self._arrays.items():
            size = self._example[name].shape[axes[name]] if name in self._axes else len(rows)
            taken[name] = np.take(x, rows[:size], axes[name]) if name in axes else x
        return taken

    def inputs(self, rows: np.ndarray) -> Tensors:
        taken = self.take(rows)
        return {name: taken[name].astype(x.dtype) for name, x in self._example.items()}

    def other_arrays(self) -> Tree:
        """Return the keys of the arrays that have a row for each example and are no inputs, or None."""
        return only_part(tuple(map(Key, self._others))) or None
