"""Inside a worker: recording the batches that a user's data gives."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.windows import Batch
from harness.errors import InputError
from harness.machine import available_memory_bytes
from harness.workloads.batch_layout import BatchLayout, Tree, leaves
from harness.workloads.job import PARITY_STEPS
from harness.workloads.recorded_job import Recording


@dataclass(frozen=True)
class Batches:
    """A source of batches."""

    one_pass: Callable[[], Iterator[Tree]]
    layout: BatchLayout | None = None
    """None if the first batch decides it."""


@dataclass(frozen=True)
class Limits:
    """How much is recorded. Every arm holds all of it in memory, and may compile once for each shape."""

    epochs: int = 1
    batches: int = 2_000
    bytes: int = 2**27
    seconds: float = 30
    shapes: int = 16

    @classmethod
    def for_training(cls, epochs: int) -> "Limits":
        """Return the limits for training to a loss, which needs whole epochs."""
        return cls(epochs, 20_000, min(2**30, available_memory_bytes() // 16), 300, 20_000)


def record(source: Batches, framework: str, limits: Limits, path: Path, title: str) -> Recording:
    """Record whole epochs as far as the limits allow, or else the start of the first. `title` names the data."""
    recorder = _Recorder(framework, limits, title, source.layout)
    epoch_ends: list[int] = []
    for _ in range(limits.epochs):
        before = len(recorder.batches)
        if not all(map(recorder.add, source.one_pass())) or len(recorder.batches) == before:
            break
        epoch_ends.append(len(recorder.batches))
    if recorder.layout is None or not recorder.batches:
        raise InputError(f"{title} has no batch. Check its files, and its batch size.")
    batches = recorder.batches[: epoch_ends[-1]] if epoch_ends else recorder.batches
    recording = Recording.save(path, recorder.layout, batches, epoch_ends[0] if epoch_ends else None)
    return dataclasses.replace(recording, timed=recorder.timed)


class _Recorder:
    def __init__(self, framework: str, limits: Limits, title: str, layout: BatchLayout | None) -> None:
        self.framework = framework
        self.limits = limits
        self.title = title
        self.layout = layout
        self.batches: list[Batch] = []
        self.timed = 0
        """How many of them are within the usual limits."""
        self.shapes: set[Any] = set()
        self.bytes = 0
        self.started = time.monotonic()

    def add(self, given: Tree) -> bool:
        """Keep a copy of the batch and return True, unless a limit has been reached."""
        self.layout = self.layout or BatchLayout.of(given, self.framework)
        arrays = [as_array(leaf, self.title) for leaf in leaves(given)]
        if self.batches:
            self._check_like_the_first(arrays)
        self.shapes.add(tuple(x.shape for x in arrays))
        self.bytes += sum(x.nbytes for x in arrays)
        if not self._is_within(self.limits):
            return False
        if self._is_within(Limits()):
            self.timed += 1
        self.batches.append(dict(zip(self.layout.keys, arrays, strict=True)))
        return True

    def _is_within(self, limits: Limits) -> bool:
        """Return whether the batch that has just come is. Those that parity needs always are."""
        count, seconds = len(self.batches), time.monotonic() - self.started
        fits = count < limits.batches and self.bytes <= limits.bytes and len(self.shapes) <= limits.shapes
        return count < PARITY_STEPS or (fits and seconds <= limits.seconds)

    def _check_like_the_first(self, arrays: list[np.ndarray]) -> None:
        expected, found = ([f"{x.ndim}-D {x.dtype}" for x in each] for each in (self.batches[0].values(), arrays))
        if found != expected:
            raise InputError(
                f"{self.title} changes: batch {len(self.batches) + 1} holds {', '.join(found)}, and the first "
                f"{', '.join(expected)}. Only the sizes may differ from batch to batch."
            )


def as_array(leaf: Any, title: str) -> np.ndarray:
    """Return a copy of a tensor, an array or a number, with floats in float32."""
    plain = leaf.detach().cpu() if hasattr(leaf, "detach") else leaf
    try:
        array = np.array(np.asarray(plain))
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise InputError(
            f"{title} holds a {type(leaf).__name__} that is no dense array of real numbers. Turn text, and ragged or "
            "sparse tensors, into padded numbers inside the pipeline."
        )
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
