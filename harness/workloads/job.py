"""A job: a workload with its settings and data, which is all that a worker needs to build an arm."""

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, Self, cast

import numpy as np

from harness.data.augmentation import Augmentation, Draws
from harness.data.descriptions import DataDescription
from harness.data.examples import Examples
from harness.data.plan import Plan
from harness.data.windows import Batch, Windows
from harness.errors import InputError, Unavailable
from harness.workloads.description import Tensors, TrainableWorkload, Workload

PARITY_STEPS = 10
_ARRAYS_FILE = "arrays.npz"
_ARRAY_PIPELINES = ("gather", "batched", "materialised", "per-item")


class ExampleSet(Protocol):
    """Numbered examples."""

    def __len__(self) -> int: ...

    def take(self, indices: np.ndarray) -> Batch: ...


@dataclass(frozen=True)
class Job(ABC):
    workload: Workload
    settings: Any
    folder: Path
    """Where its data lies. Each process loads that for itself."""
    shared_draws: bool = False
    """Whether augmentation takes the draws that both frameworks share, instead of its framework's generator."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave the loaded data behind when the job goes to a worker."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def with_settings(self, **changes: Any) -> Self:
        return dataclasses.replace(self, settings=self.settings.changed(changes))

    @property
    def trains(self) -> bool:
        """Whether a step trains a model. If not, it only fetches a batch."""
        return isinstance(self.workload, TrainableWorkload)

    @property
    def model(self) -> TrainableWorkload:
        assert isinstance(self.workload, TrainableWorkload)
        return self.workload

    @property
    @abstractmethod
    def training_set(self) -> ExampleSet: ...

    @property
    @abstractmethod
    def validation_set(self) -> Windows | None: ...

    @property
    @abstractmethod
    def data_description(self) -> DataDescription:
        """What a result says about the data."""

    @property
    @abstractmethod
    def augmentation(self) -> Augmentation | None: ...

    def draws(self) -> Draws | None:
        """Return the random numbers that augmentation takes under `shared_draws`."""
        return None

    @cached_property
    def plan(self) -> Plan:
        plan: Plan = self.settings.plan(len(self.training_set))
        return plan

    def check(self) -> None:
        """Refuse settings that do not fit the data, so that no worker has to."""
        _ = self.plan, self.augmentation

    def first_batch(self) -> Batch:
        return self.training_set.take(next(self.plan.batches(0)))

    def initial_weights(self) -> Tensors:
        return self.model.initial_weights(self.settings, self.first_batch()) if self.trains else {}


@dataclass(frozen=True)
class WindowJob(Job):
    """A job on the windows of series that `Examples.save` has put into its folder."""

    @cached_property
    def examples(self) -> Examples:
        return Examples.load(self.folder)

    @cached_property
    def training_set(self) -> Windows:
        # Parity may ask for shorter windows than were saved.
        return dataclasses.replace(self.examples.train, window=self.settings.window)

    @property
    def validation_set(self) -> Windows | None:
        return self.examples.validation or None

    @property
    def data_description(self) -> DataDescription:
        return cast(DataDescription, self.examples.description)

    @cached_property
    def augmentation(self) -> Augmentation | None:
        augmentation = Augmentation(self.settings.augment, self.examples.preprocessing.columns)
        return augmentation if augmentation.strengths else None

    def draws(self) -> Draws | None:
        if not (self.shared_draws and self.augmentation):
            return None
        shape = (self.settings.batch_size, self.settings.window, self.training_set.values.shape[1])
        return self.augmentation.shared_draws(PARITY_STEPS, shape, self.settings.seed)


@dataclass(frozen=True)
class Arrays:
    """Examples as named arrays of any shape and type, each with the example's number first."""

    arrays: Tensors

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def take(self, indices: np.ndarray) -> Batch:
        return {name: array[indices] for name, array in self.arrays.items()}

    @property
    def example_bytes(self) -> int:
        return sum(array[0].nbytes for array in self.arrays.values())

    def save(self, folder: Path) -> None:
        np.savez(folder / _ARRAYS_FILE, allow_pickle=False, **self.arrays)


@dataclass(frozen=True)
class ArrayJob(Job):
    """A job on the examples that `Arrays.save` has put into its folder."""

    description: DataDescription = dataclasses.field(kw_only=True)

    @cached_property
    def training_set(self) -> Arrays:
        with np.load(self.folder / _ARRAYS_FILE) as saved:
            return Arrays(dict(saved))

    @property
    def validation_set(self) -> None:
        return None

    @property
    def data_description(self) -> DataDescription:
        return self.description

    @property
    def augmentation(self) -> None:
        if self.settings.augment:
            raise InputError("Augmentation is for series and landmarks, not for a model's own inputs. Leave it out.")

    def fetches_single_examples(self) -> bool:
        """Return whether its pipeline fetches examples one by one, not whole batches."""
        pipeline = self.settings.pipeline
        if pipeline not in _ARRAY_PIPELINES:
            raise Unavailable(f"The '{pipeline}' pipeline reads series. Choose from: {', '.join(_ARRAY_PIPELINES)}.")
        return bool(pipeline == "per-item")
