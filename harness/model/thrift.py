"""Sparing runs of a source whose Python loop makes each take seconds, however few rows its batch has.

Its test inputs have only a few rows, and run side by side as one batch. Other sizes are tried around a short length.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from harness.model.inputs import attempt
from harness.workloads.signatures import Run, Tensors

FEW_ROWS = 4
SHORT_LENGTH = 24
_MOST_BYTES = 64e6


@dataclass(frozen=True)
class Thrift:
    thin: Tensors
    """The example with few rows. Every input and output has the batch first, and no row affects another."""
    short: Tensors
    """The same with its long axes cut."""

    def on_short(self, run: Run) -> Run:
        """Return a model that sees only the short start of its inputs, to find out whether it takes their values."""
        return lambda inputs: run({name: x[tuple(map(slice, self.short[name].shape))] for name, x in inputs.items()})


def rows_of(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def run_each(run: Run, inputs: dict[str, Tensors], side_by_side: bool) -> dict[str, Tensors]:
    """Return the outputs by title, without those for inputs that the model refuses."""
    outputs: dict[str, Tensors] = {}
    for titles in _groups(inputs) if side_by_side else ([title] for title in inputs):
        outputs |= _run_together(run, {title: inputs[title] for title in titles})
    return {title: outputs[title] for title in inputs if title in outputs}


def _groups(inputs: dict[str, Tensors]) -> list[list[str]]:
    """Return the titles in groups that differ only in their batch, and that are not too large together."""
    groups: defaultdict[tuple[object, ...], list[str]] = defaultdict(list)
    filled: defaultdict[tuple[object, ...], int] = defaultdict(int)
    for title, tensors in inputs.items():
        shapes = tuple(x.shape[1:] for x in tensors.values())
        groups[shapes, filled[shapes] // _MOST_BYTES].append(title)
        filled[shapes] += sum(x.nbytes for x in tensors.values())
    return list(groups.values())


def _run_together(run: Run, inputs: dict[str, Tensors]) -> dict[str, Tensors]:
    """Run the inputs as one batch. If the model refuses that, try each half."""
    titles, parts = list(inputs), list(inputs.values())
    if len(titles) == 1:
        outputs = attempt(run, parts[0])
        return {} if outputs is None else {titles[0]: outputs}
    joined = attempt(run, {name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    if joined is None:
        halves = titles[: len(titles) // 2], titles[len(titles) // 2 :]
        first, second = (_run_together(run, {title: inputs[title] for title in half}) for half in halves)
        return first | second
    ends = np.cumsum([rows_of(part) for part in parts])
    return {
        title: {name: y[end - rows_of(part) : end] for name, y in joined.items()}
        for title, part, end in zip(titles, parts, ends, strict=True)
    }


def repeated_rows(tensors: Tensors, rows: int, start: int = 0) -> Tensors:
    """Return this many rows, starting again at the first when they run out."""
    return {name: x[np.arange(start, start + rows) % len(x)] for name, x in tensors.items()}


def with_any_rows(run: Run, rows: int) -> Run:
    """Return a model that takes any batch, from one whose batch is fixed. The last call is filled up with repeats."""

    def in_parts(inputs: Tensors) -> Tensors:
        given = rows_of(inputs)
        parts = [run(repeated_rows(inputs, rows, start)) for start in range(0, given, rows)]
        return {name: np.concatenate([part[name] for part in parts])[:given] for name in parts[0]}

    return in_parts
