"""The `DataLoader` of a job whose examples are plain arrays, such as a user's model's inputs."""

from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from harness.data.passes import Passes
from harness.workloads.job import ArrayJob
from models_torch.runtime.planned_loader import Batches, Group, PlanSampler, group_size, planned_loader


def array_loader(job: ArrayJob, first_epoch: int, pin_memory: bool) -> DataLoader[Any]:
    """Return an endless loader of the job's batches, each with its `epoch` and `step`."""
    dataset = _ArrayDataset(job)
    size = 1 if dataset.one_by_one else group_size(job.plan, job.training_set.example_bytes)
    sampler = PlanSampler(Passes(job.plan, first_epoch, None), size)
    return planned_loader(dataset, sampler, job.settings.loader_workers, pin_memory)


class _ArrayDataset(Dataset[Batches]):
    def __init__(self, job: ArrayJob) -> None:
        self.columns = {name: torch.from_numpy(array) for name, array in job.training_set.arrays.items()}
        self.one_by_one = job.fetches_single_examples()

    def __getitem__(self, group: Group) -> Batches:
        batches: Batches = [{"epoch": group.epoch, "step": group.first_step + at} for at in range(len(group.numbers))]
        for name, column in self.columns.items():
            if self.one_by_one:  # here a group is one batch
                fetched = [default_collate([column[number] for number in group.numbers[0]])]
            else:
                fetched = list(column[torch.from_numpy(group.numbers)])
            for batch, tensor in zip(batches, fetched, strict=True):
                batch[name] = tensor
        return batches
