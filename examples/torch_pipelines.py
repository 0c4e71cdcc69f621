"""`DataLoader`s with a problem that `twinbench doctor` finds, each beside its mended version.

twinbench doctor examples/torch_pipelines.py:duplicate_workers
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, get_worker_info

WINDOW = 14


class Noisy(Dataset[np.ndarray]):
    """Adds noise to each row, from a NumPy generator that it holds."""

    def __init__(self) -> None:
        self.rows = np.ones((256, 8), np.float32)
        self.generator = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.rows[index] + self.generator.normal(0, 0.1, 8)


def duplicate_workers() -> DataLoader[Any]:
    """Every worker gets a copy of the dataset's generator."""
    return DataLoader(Noisy(), 16, shuffle=True, num_workers=2, persistent_workers=True)


def seed_by_worker_id(worker_id: int) -> None:
    worker: Any = get_worker_info()
    worker.dataset.generator = np.random.default_rng(worker_id)


def repeated_epochs() -> DataLoader[Any]:
    """The workers now differ, but each starts from the same seed in every epoch."""
    return DataLoader(Noisy(), 16, shuffle=True, num_workers=2, worker_init_fn=seed_by_worker_id)


def seed_from_loader(worker_id: int) -> None:
    """Use the seed that the loader draws anew for each worker and epoch."""
    worker: Any = get_worker_info()
    worker.dataset.generator = np.random.default_rng(worker.seed)


def duplicate_workers_mended() -> DataLoader[Any]:
    return DataLoader(Noisy(), 16, shuffle=True, num_workers=2, worker_init_fn=seed_from_loader)


repeated_epochs_mended = duplicate_workers_mended


class Windows(Dataset[Tensor]):
    """The sliding windows of one long series. It takes one index, or a list of them."""

    def __init__(self) -> None:
        self.windows = torch.randn(200_000, 8).unfold(0, WINDOW, 1).transpose(1, 2)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: Any) -> Tensor:
        return self.windows[index]


def per_example_map() -> DataLoader[Any]:
    """The loader makes a Python call for each window, and then stacks them."""
    return DataLoader(Windows(), 256, shuffle=True)


def per_example_map_mended() -> DataLoader[Any]:
    """The dataset gets a whole batch of indices, and gathers it at once."""
    windows = Windows()
    return DataLoader(windows, batch_size=None, sampler=BatchSampler(RandomSampler(windows), 256, drop_last=False))
