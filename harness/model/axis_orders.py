"""Two hand-written models may order their axes differently, as channels first and channels last do."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from harness.model.inputs import attempt
from harness.model.layer_matching import Inspected
from harness.model.layer_trace import layer_error
from harness.workloads.signatures import Run, Tensors

AxisMove = tuple[int, int]
"""Which axis moves, and where to."""

NO_MOVE = (0, 0)
MOVES = (NO_MOVE, (1, -1), (-1, 1), (0, 1))


def moved(x: np.ndarray, move: AxisMove) -> np.ndarray:
    return x if move == NO_MOVE else np.moveaxis(x, *move)


def moved_inputs(inputs: Tensors, moves: Iterable[AxisMove], like: Tensors) -> Tensors:
    """Return one model's inputs with the names, types and order of axes of another, whose example is `like`."""
    result = {}
    for name, x, move in zip(like, inputs.values(), moves, strict=True):
        result[name] = np.array(moved(x, move), like[name].dtype, order="C")
        if x.dtype.kind != "f" and not np.array_equal(result[name], moved(x, move)):
            raise OverflowError(f"{name} takes {like[name].dtype}, which cannot hold these numbers.")
    return result


def input_moves(inputs: Tensors, model: Inspected) -> list[list[AxisMove]]:
    """Return each way in which the model runs on these inputs, those closest to its own example's shapes first."""
    if len(inputs) != len(model.example):
        return []
    working: list[tuple[int, list[AxisMove]]] = []
    for move in MOVES:
        moves = [move if x.ndim > 2 else NO_MOVE for x in inputs.values()]
        given = moved_inputs(inputs, moves, model.example)
        if all(moves != known for _, known in working) and attempt(model.run, given):
            working.append((_differing_sizes(given, model.example), moves))
    return [moves for _, moves in sorted(working, key=lambda way: way[0])]


def _differing_sizes(inputs: Tensors, example: Tensors) -> int:
    count = 0
    for name, x in inputs.items():
        count += sum(size != own for size, own in itertools.zip_longest(x.shape[1:], example[name].shape[1:]))
    return count


@dataclass(frozen=True)
class OutputLayout:
    """How one model's output is brought into the layout of another's."""

    move: AxisMove
    shape: tuple[int, ...] | None = None
    """Set if the two differ only in axes of size 1."""

    @classmethod
    def closest(cls, found: np.ndarray, expected: np.ndarray) -> "OutputLayout":
        """Return the layout that brings `found` closest to `expected`."""
        same_but_for_ones = found.shape != expected.shape and found.squeeze().shape == expected.squeeze().shape
        layouts = [cls(NO_MOVE, expected.shape if same_but_for_ones else None)]
        if found.ndim > 2:
            layouts += [cls(move) for move in MOVES if move != NO_MOVE]
        return min(layouts, key=lambda layout: layer_error(layout.apply(found), expected))

    def apply(self, found: np.ndarray) -> np.ndarray:
        return moved(found, self.move) if self.shape is None else found.reshape(self.shape)


@dataclass(frozen=True)
class Adapter:
    """Lets one model be called like another: with that one's inputs, and giving its outputs."""

    moves: list[AxisMove]
    outputs: dict[str, OutputLayout]

    @classmethod
    def fit(cls, model: Inspected, moves: list[AxisMove], inputs: Tensors, expected: Tensors) -> "Adapter | None":
        """Return the adapter that comes closest to these outputs, or None if the model gives more or fewer."""
        found = model.run(moved_inputs(inputs, moves, model.example))
        if len(found) != len(expected):
            return None
        pairs = zip(expected, found.values(), strict=True)
        return cls(moves, {name: OutputLayout.closest(output, expected[name]) for name, output in pairs})

    def around(self, run: Run, example: Tensors) -> Run:
        """Wrap a model whose own example this is."""

        def adapted(inputs: Tensors) -> Tensors:
            found = run(moved_inputs(inputs, self.moves, example))
            pairs = zip(self.outputs.items(), found.values(), strict=True)
            return {name: layout.apply(output) for (name, layout), output in pairs}

        return adapted
