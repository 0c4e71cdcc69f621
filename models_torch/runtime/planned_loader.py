"""A `DataLoader` that follows a plan, and fetches several batches with each look-up in its dataset."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from harness.data.passes import Passes
from harness.data.plan import Plan

_GATHERED_BYTES = 2**20

Batches = list[dict[str, Any]]


class Group(NamedTuple):
    """Consecutive batches of one size: their example numbers, and the row at which each example starts."""

    epoch: int
    first_step: int
    numbers: np.ndarray
    rows: np.ndarray


def group_size(plan: Plan, example_bytes: int) -> int:
    """Return how many batches to fetch at once. A DataLoader's work for each item costs more than a small batch."""
    return max(1, _GATHERED_BYTES // (plan.batch_size * example_bytes))


@dataclass
class PlanSampler(Sampler[Group]):
    """Yields the plan's batches in groups of up to `group_size`."""

    passes: Passes
    group_size: int
    first_rows: Callable[[np.ndarray], np.ndarray] = np.asarray

    def set_epoch(self, epoch: int) -> None:
        self.passes.set_epoch(epoch)

    def __iter__(self) -> Iterator[Group]:
        # A pass begins with its first group, and not with iter(), which a loader with workers calls twice.
        for epoch, first_step, numbers in self.passes.plan.blocks(self.passes.begin(), self.passes.epochs):
            rows = self.first_rows(numbers)
            for start in range(0, len(numbers), self.group_size):
                part = slice(start, start + self.group_size)
                yield Group(epoch, first_step + start, numbers[part], rows[part])


class PlannedLoader(DataLoader[Any]):
    """A loader whose dataset gives a group of batches for each item. It hands them out one by one."""

    sampler: PlanSampler

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass begin with this epoch. Those after it go on from there."""
        self.sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return itertools.chain.from_iterable(super().__iter__())

    def __len__(self) -> int:
        passes = self.sampler.passes
        if passes.epochs is None:
            raise TypeError("An endless loader has no length.")
        return passes.epochs * passes.plan.steps


def planned_loader(dataset: Dataset[Any], sampler: PlanSampler, workers: int, pin_memory: bool) -> PlannedLoader:
    """Return the loader for a dataset that is indexed by `Group`."""
    return PlannedLoader(
        dataset,
        batch_size=None,
        sampler=sampler,
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=pin_memory,
        generator=torch.Generator(),  # or starting it would draw from the stream of dropout masks
    )


def _unchanged(batches: Any) -> Any:
    return batches
