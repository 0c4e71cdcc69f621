"""`DataLoader`s that follow a plan."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate

from harness.data.plan import Plan
from harness.data.store import lend
from harness.data.windows import Windows
from harness.workloads.contract import check_pipeline
from models_torch.twins.augment import Augmenter

_GATHERED_BYTES = 2**20


class _Group(NamedTuple):
    """Consecutive batches of one size: their window numbers, and the row at which each window starts."""

    epoch: int
    first_step: int
    numbers: np.ndarray
    rows: np.ndarray


def window_loader(
    windows: Windows,
    plan: Plan,
    *,
    first_epoch: int = 0,
    epochs: int | None = 1,
    mode: str = "gather",
    augmenter: Augmenter | None = None,
    workers: int = 0,
    pin_memory: bool = False,
) -> DataLoader[Any]:
    """Batches as dicts of `x`, `epoch`, `step` and, with labels, `y`. `epochs=None` never ends."""
    check_pipeline(mode, list(_DATASETS), windows, plan)
    # A DataLoader's own work for each item costs more than gathering a small batch, so an item holds several.
    together = _GATHERED_BYTES // (plan.batch_size * windows.window * windows.values[:1].nbytes)
    return _Loader(
        _DATASETS[mode](windows, augmenter),
        batch_size=None,
        sampler=_PlanSampler(windows, plan, first_epoch, epochs, 1 if mode == "per-item" else max(1, together)),
        collate_fn=_unchanged,
        num_workers=workers,
        pin_memory=pin_memory,
        generator=torch.Generator(),  # or starting it would draw from the stream of dropout masks
    )


def _unchanged(batches: Any) -> Any:
    return batches


class _PlanSampler(Sampler[_Group]):
    def __init__(self, windows: Windows, plan: Plan, first_epoch: int, epochs: int | None, together: int) -> None:
        self.windows, self.plan, self.together = windows, plan, together
        self.first_epoch, self.epochs = first_epoch, epochs

    def __iter__(self) -> Iterator[_Group]:
        for epoch, first_step, numbers in self.plan.blocks(self.first_epoch, self.epochs):
            rows = self.windows.first_rows(numbers)
            for start in range(0, len(numbers), self.together):
                part = slice(start, start + self.together)
                yield _Group(epoch, first_step + start, numbers[part], rows[part])


class _Loader(DataLoader[Any]):
    """Hands out the batches of each item one by one."""

    sampler: _PlanSampler

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        return itertools.chain.from_iterable(super().__iter__())

    def __len__(self) -> int:
        if self.sampler.epochs is None:
            raise TypeError("An endless loader has no length.")
        return self.sampler.epochs * self.sampler.plan.steps


class _Gather(Dataset[list[dict[str, Any]]]):
    """Selects from a view of the flat array in which row `r` is the window that starts at `r`."""

    def __init__(self, windows: Windows, augmenter: Augmenter | None) -> None:
        self.window, self.augmenter = windows.window, augmenter
        self.values = torch.from_numpy(lend(windows.values))
        self.labels = None if windows.labels is None else torch.tensor(windows.labels)
        self.views = self.values.unfold(0, windows.window, 1).transpose(1, 2)

    def __getitem__(self, group: _Group) -> list[dict[str, Any]]:
        batches = [
            {"x": x, "epoch": group.epoch, "step": step} for step, x in enumerate(self.fetch(group), group.first_step)
        ]
        if self.labels is not None:
            for batch, labels in zip(batches, self.labels[torch.from_numpy(group.numbers)], strict=True):
                batch["y"] = labels
        return batches

    def fetch(self, group: _Group) -> Sequence[torch.Tensor]:
        return self.select(self.views, group.rows, group.first_step)

    def select(self, source: torch.Tensor, indices: np.ndarray, first_step: int) -> Sequence[torch.Tensor]:
        batches = source.index_select(0, torch.from_numpy(indices.reshape(-1))).unflatten(0, indices.shape).unbind()
        return (
            batches
            if self.augmenter is None
            else [self.augmenter(x, step) for step, x in enumerate(batches, first_step)]
        )


class _Materialised(_Gather):
    def __init__(self, windows: Windows, augmenter: Augmenter | None) -> None:
        super().__init__(windows, augmenter)
        self.copies = self.views.index_select(0, torch.from_numpy(windows.first_rows(np.arange(len(windows)))))

    def fetch(self, group: _Group) -> Sequence[torch.Tensor]:
        return self.select(self.copies, group.numbers, group.first_step)


class _PerItem(_Gather):
    """What a `DataLoader` does with a dataset of single windows: one lookup for each, then the default collation."""

    def fetch(self, group: _Group) -> Sequence[torch.Tensor]:
        return [
            default_collate([self.item(row, group.first_step, slot) for slot, row in enumerate(group.rows[0].tolist())])
        ]

    def item(self, row: int, step: int, slot: int) -> torch.Tensor:
        x = self.values[row : row + self.window]
        return x if self.augmenter is None else self.augmenter.example(x, step, slot)


_DATASETS = {"gather": _Gather, "batched": _Gather, "materialised": _Materialised, "per-item": _PerItem}
