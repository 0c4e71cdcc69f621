"""The job of a user's own batches. They are recorded once, so that either framework can be given the very same."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from harness.data.descriptions import DataDescription
from harness.data.plan import Plan
from harness.data.windows import Batch
from harness.workloads.batch_layout import BatchLayout
from harness.workloads.job import PARITY_STEPS, Job


@dataclass(frozen=True, eq=False)
class Recording:
    """Batches in a file."""

    path: Path
    layout: BatchLayout
    shapes: list[dict[str, tuple[int, ...]]]
    """Of each batch's arrays."""
    epoch_steps: int
    is_whole: bool
    """Whether it holds a whole epoch. If not, it stands for one."""
    batch_axes: Mapping[str, int] = field(default_factory=dict)
    """Where each array has its examples, if a batch can be cut to fewer."""
    example_axis: int = 0
    """Where the first input has them."""
    timed: int | None = None
    """How many of its batches are timed, if the rest are only for training to a loss."""

    @classmethod
    def save(cls, path: Path, layout: BatchLayout, batches: Sequence[Batch], epoch_steps: int | None) -> "Recording":
        """Write the batches. `epoch_steps` is None if they do not reach the end of an epoch."""
        arrays = {f"{at}/{key}": x for at, batch in enumerate(batches) for key, x in batch.items()}
        save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path)
        shapes = [{key: x.shape for key, x in batch.items()} for batch in batches]
        return cls(path, layout, shapes, epoch_steps or len(batches), epoch_steps is not None)

    def __len__(self) -> int:
        return len(self.shapes)

    def read(self, numbers: Iterable[int] | None = None) -> list[Batch]:
        """Return these batches, or all."""
        with safe_open(self.path, "numpy") as file:
            wanted = range(len(self)) if numbers is None else numbers
            return [{key: file.get_tensor(f"{at}/{key}") for key in self.shapes[at]} for at in wanted]

    def with_batch_axes(self, axes: Mapping[str, int]) -> "Recording":
        example_axis = axes.get(self.layout.input_keys[0], self.example_axis)
        return dataclasses.replace(self, batch_axes=axes, example_axis=example_axis)

    @property
    def epoch_examples(self) -> int:
        return sum(self.sizes[: self.epoch_steps])

    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def first_of_each_shape(self) -> list[int]:
        firsts: dict[Any, int] = {}
        for number, shapes in enumerate(self.shapes[: self.timed]):
            firsts.setdefault(tuple(shapes.values()), number)
        return list(firsts.values())

    @property
    def sizes(self) -> list[int]:
        """How many examples each batch has."""
        key = self.layout.input_keys[0]
        return [(*shapes[key], 1)[self.example_axis] for shapes in self.shapes]

    def __str__(self) -> str:
        """Return the arrays with their shapes, such as `input (64, 20-40, 8)`."""
        texts = []
        for key in self.shapes[0]:
            sides = zip(*(shapes[key] for shapes in self.shapes), strict=True)
            sizes = [f"{min(side)}-{max(side)}" if len(set(side)) > 1 else str(side[0]) for side in sides]
            texts.append(f"{key} ({', '.join(sizes)}{',' if len(sizes) == 1 else ''})")
        return ", ".join(texts)


class Purpose(Enum):
    TIMING = auto()
    """One batch of each shape comes first, so that tracing and compiling belong to the start."""
    PARITY = auto()
    TRAINING = auto()


@dataclass(frozen=True, kw_only=True)
class RecordedJob(Job):
    description: DataDescription
    recording: Recording
    validation: Recording | None = None
    parity_recording: Recording | None = None
    """Another job's batches in this one's layout, if parity is on those."""
    has_own_pipeline: bool = False
    """Whether steps take their batches from the user's pipeline, except in parity."""
    purpose: Purpose = Purpose.TIMING

    @property
    def data_description(self) -> DataDescription:
        return self.description

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.recording.epoch_steps * self.settings.batch_size, self.settings.batch_size, shuffle="never")

    @property
    def examples_per_step(self) -> float:
        return float(np.mean(self.recording.sizes[: self.recording.timed]))

    @cached_property
    def shapes_vary(self) -> bool:
        """Whether batches of other shapes than the first one's may come."""
        recording = self._parity_recording if self.purpose is Purpose.PARITY else self.recording
        return any(shapes != recording.shapes[0] for shapes in recording.shapes)

    @property
    def opening_steps(self) -> int:
        return len(self.recording.first_of_each_shape) if self.purpose is Purpose.TIMING else 1

    @property
    def reads_pipeline(self) -> bool:
        return self.has_own_pipeline and self.purpose is not Purpose.PARITY

    @property
    def _parity_recording(self) -> Recording:
        return self.parity_recording or self.recording

    def for_parity(self) -> Self:
        return dataclasses.replace(super().for_parity(), purpose=Purpose.PARITY)

    def for_training(self) -> Self:
        return dataclasses.replace(self, purpose=Purpose.TRAINING)

    def smaller(self, has_near_ties: bool) -> Self:
        smaller = super().smaller(has_near_ties)
        if self._parity_recording.batch_axes:
            return smaller
        return smaller.with_settings(batch_size=self.settings.batch_size)

    def first_batches(self, count: int) -> list[Batch]:
        """Return batches from a place that the seed chooses, each cut to the batch size where that can be done."""
        recording = self._parity_recording
        batches = recording.read((self.settings.seed + step) % len(recording) for step in range(count))
        for batch in batches:
            for key, axis in recording.batch_axes.items():
                kept = min(self.settings.batch_size, batch[key].shape[axis])
                batch[key] = np.take(batch[key], range(kept), axis)
        return batches

    def validation_batches(self) -> list[tuple[Batch, int]]:
        if self.validation is None:
            return []
        return list(zip(self.validation.read(), self.validation.sizes, strict=True))

    @property
    def has_validation(self) -> bool:
        return self.validation is not None

    def opening_batches(self) -> list[Batch]:
        """Return the batches that come before the first epoch's."""
        return self.recording.read(self.recording.first_of_each_shape) if self.opening_steps > 1 else []

    def repeated_batches(self) -> list[Batch]:
        """Return the batches that the steps go through again and again, unless it `reads_pipeline`."""
        if self.purpose is Purpose.PARITY:
            return self.first_batches(PARITY_STEPS)
        timed = self.recording.timed if self.purpose is Purpose.TIMING else None
        return self.recording.read(range(len(self.recording))[:timed])


class Replay:
    """A job's batches as a framework's tensors. They are made before the first step, so no step waits for one."""

    def __init__(self, job: RecordedJob, as_tensor: Callable[[np.ndarray], Any]) -> None:
        def converted(batches: list[Batch]) -> list[dict[str, Any]]:
            return [{key: as_tensor(x) for key, x in batch.items()} for batch in batches]

        self.opening = converted(job.opening_batches())
        self.repeated = [] if job.reads_pipeline else converted(job.repeated_batches())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return itertools.chain(self.opening, itertools.cycle(self.repeated))
