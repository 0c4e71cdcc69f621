"""Turning the batches of job A into those that job B takes: other axis orders, other types, other labels."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.data.windows import Batch
from harness.model.axis_orders import MOVES, NO_MOVE, AxisMove, moved
from harness.model.factory_source import FactorySource
from harness.model.inputs import attempt
from harness.model.objective import LOSS_OUTPUT
from harness.workers.task import Context, Task
from harness.workloads.batch_layout import BatchLayout, leaves
from harness.workloads.recorded_job import Recording

_MOST_TRIED = 32


@dataclass(frozen=True)
class Conversion:
    """How one array of B's batch is made of one of A's."""

    key: str
    """A's."""
    dtype: str
    move: AxisMove = NO_MOVE
    one_hot: int = 0
    """The number of classes, if labels become one-hot rows."""
    argmax: bool = False
    rank: int | None = None
    """Reached by adding or dropping a last axis of size 1."""

    def apply(self, batch: Batch) -> np.ndarray:
        x = batch[self.key]
        if self.one_hot:
            x = np.eye(self.one_hot, dtype=self.dtype)[x.astype(np.int64)]
        elif self.argmax:
            x = x.argmax(-1)
        if self.rank is not None:
            x = x[..., None] if self.rank > x.ndim else x[..., 0]
        return np.asarray(moved(x, self.move), self.dtype, order="C")

    def axis_after(self, axis: int, rank: int) -> int:
        """Return where an axis of A's array lies in B's, which has this rank."""
        sizes = tuple(2 if each == axis else 1 for each in range(rank))
        return int(np.argmax(moved(np.empty(sizes), self.move).shape))


@dataclass(frozen=True)
class BatchConversion:
    conversions: dict[str, Conversion]
    """By B's key."""
    layout: BatchLayout
    loss: float
    """B's, on A's first batch."""

    def apply(self, batch: Batch) -> Batch:
        return {key: conversion.apply(batch) for key, conversion in self.conversions.items()}

    def recording(self, first: Recording, path: Path) -> Recording:
        """Save A's batches in B's form."""
        batches = [self.apply(batch) for batch in first.read()]
        epoch_steps = first.epoch_steps if first.is_whole else None
        saved = Recording.save(path, self.layout, batches, epoch_steps)
        leading = self.layout.input_keys[0]
        example_axis = self.conversions[leading].axis_after(first.example_axis, batches[0][leading].ndim)
        batch_axes = {
            key: each.axis_after(first.batch_axes[each.key], batches[0][key].ndim)
            for key, each in self.conversions.items()
            if first.batch_axes
        }
        return dataclasses.replace(saved, batch_axes=batch_axes, example_axis=example_axis, timed=first.timed)


@dataclass(frozen=True)
class FirstLoss(Task[float]):
    """Reply with a job's loss on its first batch, in inference mode."""

    source: FactorySource

    def run(self, context: Context) -> float:
        program = self.source.user_model(context)
        return float(program.run(program.example)[LOSS_OUTPUT])


@dataclass(frozen=True)
class FindConversion(Task[BatchConversion | None]):
    """Find the form of A's first batch on which B's loss comes closest to A's. Reply None if B takes it in none."""

    source: FactorySource
    first: Recording
    input_moves: Sequence[AxisMove]
    first_loss: float

    def run(self, context: Context) -> BatchConversion | None:
        assert self.source.objective is not None
        program, layout = self.source.user_model(context), self.source.objective.recording.layout
        (batch,), own = self.first.read([0]), program.example
        options = {}
        for key, first_key, move in zip(layout.input_keys, self.first.layout.input_keys, self.input_moves, strict=True):
            options[key] = [Conversion(first_key, own[key].dtype.name, move)]
        wanted, given = _other_keys(layout), _other_keys(self.first.layout)
        if len(wanted) != len(given):
            return None
        for key, first_key in zip(wanted, given, strict=True):
            options.setdefault(key, list(_ways(first_key, batch[first_key], own[key])))
        found = []
        for chosen in itertools.islice(itertools.product(*options.values()), _MOST_TRIED):
            conversion = BatchConversion(dict(zip(options, chosen, strict=True)), layout, math.nan)
            with contextlib.suppress(IndexError):  # a label beyond B's classes
                if outputs := attempt(program.run, conversion.apply(batch)):
                    found.append(dataclasses.replace(conversion, loss=float(outputs[LOSS_OUTPUT])))
        return min(found, key=lambda each: np.nan_to_num(abs(each.loss - self.first_loss), nan=math.inf), default=None)


def _other_keys(layout: BatchLayout) -> list[str]:
    return [str(key) for key in leaves((layout.targets, layout.sample_weights))]


def _ways(key: str, x: np.ndarray, like: np.ndarray) -> Iterator[Conversion]:
    """Yield the conversions of a target that give it the rank and type of one of B's own."""
    dtype, more_axes = like.dtype.name, like.ndim - x.ndim
    moves = MOVES if like.ndim > 2 else [NO_MOVE]
    if more_axes == 0:
        yield from (Conversion(key, dtype, move) for move in moves)
    elif abs(more_axes) == 1 and (like if more_axes > 0 else x).shape[-1] == 1:
        yield Conversion(key, dtype, rank=like.ndim)
    elif more_axes == 1:
        yield Conversion(key, dtype, one_hot=like.shape[-1])
    elif more_axes == -1:
        yield Conversion(key, dtype, argmax=True)
