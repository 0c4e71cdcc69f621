"""A job: a workload with its settings and data, which is all that a worker needs to build an arm."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable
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
from harness.workloads.optimiser import Optimiser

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
        """Whether a step trains a model. If not, it fetches a batch, or answers an input."""
        return isinstance(self.workload, TrainableWorkload)

    @property
    def has_model(self) -> bool:
        return self.trains

    @property
    def model(self) -> TrainableWorkload:
        assert isinstance(self.workload, TrainableWorkload)
        return self.workload

    @property
    def optimiser(self) -> Optimiser:
        return self.model.optimiser(self.settings)

    @property
    @abstractmethod
    def plan(self) -> Plan: ...

    @property
    @abstractmethod
    def data_description(self) -> DataDescription:
        """What a result says about the data."""

    @abstractmethod
    def first_batches(self, count: int) -> list[Batch]:
        """Return the batches of the first steps, before any augmentation."""

    def first_batch(self) -> Batch:
        return self.first_batches(1)[0]

    @property
    def has_validation(self) -> bool:
        return False

    def validation_batches(self) -> Iterable[tuple[Batch, int]]:
        """Return each batch of the validation data, with the number of its examples."""
        return ()

    @property
    def examples_per_step(self) -> float:
        return self.plan.epoch_examples / self.plan.steps

    @property
    def shapes_vary(self) -> bool:
        """Whether its batches differ so much in shape that an arm should not specialise on each."""
        return False

    @property
    def opening_steps(self) -> int:
        """How many steps count as the first, since each may trace or compile."""
        return 1

    @property
    def augmentation(self) -> Augmentation | None:
        return None

    def draws(self) -> Draws | None:
        """Return the random numbers that augmentation takes under `shared_draws`."""
        return None

    def check(self) -> None:
        """Refuse settings that do not fit the data, so that no worker has to."""
        _ = self.plan, self.augmentation

    def for_parity(self) -> Self:
        """Return the job without the randomness that two frameworks cannot share."""
        changes = self.model.parity_changes if self.trains else {}
        return dataclasses.replace(self.with_settings(**changes), shared_draws=self.augmentation is not None)

    def for_training(self) -> Self:
        """Return the job as it is trained to a loss."""
        return self

    def smaller(self, has_near_ties: bool) -> Self:
        """Return a better conditioned case that the same weights fit."""
        settings = self.model.smaller(self.settings)
        if has_near_ties:  # fewer choices, and other ones
            batch_size = max(min(2, settings.batch_size), settings.batch_size // 4)
            settings = settings.changed({"batch_size": batch_size, "seed": (settings.seed + 1) % 2**31})
        return dataclasses.replace(self, settings=settings)

    def initial_weights(self) -> Tensors:
        return self.model.initial_weights(self.settings, self.first_batch()) if self.trains else {}


@dataclass(frozen=True)
class PlannedJob(Job):
    """A job on numbered examples, which a plan puts into batches."""

    @property
    @abstractmethod
    def training_set(self) -> ExampleSet: ...

    @cached_property
    def plan(self) -> Plan:
        plan: Plan = self.settings.plan(len(self.training_set))
        return plan

    def first_batches(self, count: int) -> list[Batch]:
        planned = itertools.chain.from_iterable(block.indices for block in self.plan.blocks())
        return [self.training_set.take(indices) for indices in itertools.islice(planned, count)]


@dataclass(frozen=True)
class WindowJob(PlannedJob):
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
    def has_validation(self) -> bool:
        return self.validation_set is not None

    def validation_batches(self) -> Iterable[tuple[Batch, int]]:
        batches = self.validation_set.in_order(self.settings.batch_size) if self.validation_set else ()
        return ((batch, len(batch["x"])) for batch in batches)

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
class ArrayJob(PlannedJob):
    """A job on the examples that `Arrays.save` has put into its folder."""

    description: DataDescription = dataclasses.field(kw_only=True)

    @cached_property
    def training_set(self) -> Arrays:
        with np.load(self.folder / _ARRAYS_FILE) as saved:
            return Arrays(dict(saved))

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
