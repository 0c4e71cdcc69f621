"""`window_loader`: `DataLoader`s that deliver windows in the order of a plan."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate

from harness.data.passes import Passes
from harness.data.plan import Plan
from harness.data.store import writable_view
from harness.data.windows import Windows
from harness.workloads.contract import check_pipeline
from models_torch.runtime.planned_loader import Batches, Group, PlannedLoader, PlanSampler, group_size, planned_loader
from models_torch.twins.augment import Augmenter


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
) -> PlannedLoader:
    """Return a loader of the windows, in the plan's batches.

    Each batch is a dict. It has `x` of shape (batch, window, channels), `epoch`, `step` counted from the start of epoch
    0 and, if the windows have labels, `y`.

    Each further pass over the loader goes on with the next epochs. Its `set_epoch(n)` makes the next begin with `n`.

    Args:
        windows: The examples.
        plan: Their order and the batch size. It must be a plan for `len(windows)` examples.
        first_epoch: The epoch to start from, when resuming.
        epochs: How many epochs a pass delivers. With None there is no end.
        mode: How the windows are fetched. All modes deliver the same windows.

            - `"gather"` or `"batched"`: whole batches, from the flat array.
            - `"materialised"`: whole batches, from a copy of all windows that is made first.
            - `"per-item"`: one window at a time.
        augmenter: Applied to `x`, if given.
        workers: The number of worker processes. The batches do not depend on it.
        pin_memory: Whether to deliver batches in page-locked memory, for a faster copy to a GPU.
    """
    check_pipeline(mode, list(_DATASETS), windows, plan)
    size = 1 if mode == "per-item" else group_size(plan, windows.window * windows.values[:1].nbytes)
    sampler = PlanSampler(Passes(plan, first_epoch, epochs), size, windows.first_rows)
    return planned_loader(_DATASETS[mode](windows, augmenter), sampler, workers, pin_memory)


class _Gather(Dataset[Batches]):
    """Gathers a group's batches from a view of the flat array, in which entry `r` is the window from row `r` on."""

    def __init__(self, windows: Windows, augmenter: Augmenter | None) -> None:
        self.window = windows.window
        self.augmenter = augmenter
        self.values = torch.from_numpy(writable_view(windows.values))
        self.labels = None if windows.labels is None else torch.tensor(windows.labels)
        self.views = self.values.unfold(0, windows.window, 1).transpose(1, 2)

    def __getitem__(self, group: Group) -> Batches:
        batches = [
            {"x": x, "epoch": group.epoch, "step": step} for step, x in enumerate(self.fetch(group), group.first_step)
        ]
        if self.labels is not None:
            for batch, labels in zip(batches, self.labels[torch.from_numpy(group.numbers)], strict=True):
                batch["y"] = labels
        return batches

    def fetch(self, group: Group) -> Sequence[torch.Tensor]:
        """Return the `x` of each batch in the group."""
        return self.select(self.views, group.rows, group.first_step)

    def select(self, source: torch.Tensor, indices: np.ndarray, first_step: int) -> Sequence[torch.Tensor]:
        """Return the augmented batches that the rows of `indices` pick from `source`."""
        batches = source.index_select(0, torch.from_numpy(indices.reshape(-1))).unflatten(0, indices.shape).unbind()
        if self.augmenter is None:
            return batches
        return [self.augmenter(x, step) for step, x in enumerate(batches, first_step)]


class _Materialised(_Gather):
    """Copies all windows first, and gathers from the copies."""

    def __init__(self, windows: Windows, augmenter: Augmenter | None) -> None:
        super().__init__(windows, augmenter)
        self.copies = self.views.index_select(0, torch.from_numpy(windows.first_rows(np.arange(len(windows)))))

    def fetch(self, group: Group) -> Sequence[torch.Tensor]:
        return self.select(self.copies, group.numbers, group.first_step)


class _PerItem(_Gather):
    """Does what a `DataLoader` does with a dataset of single windows: a look-up for each, then collation."""

    def fetch(self, group: Group) -> Sequence[torch.Tensor]:
        rows = group.rows[0].tolist()  # here a group is one batch
        return [default_collate([self.item(row, group.first_step, slot) for slot, row in enumerate(rows)])]

    def item(self, row: int, step: int, slot: int) -> torch.Tensor:
        x = self.values[row : row + self.window]
        return x if self.augmenter is None else self.augmenter.example(x, step, slot)


_DATASETS = {"gather": _Gather, "batched": _Gather, "materialised": _Materialised, "per-item": _PerItem}
