"""The batches of a user's job in torch: replayed, or from their own pipeline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.errors import InputError
from harness.workloads.batch_layout import leaves
from harness.workloads.recorded_job import RecordedJob, Replay


class RecordedBatches:
    def __init__(self, job: RecordedJob, pipeline: Any, pin_memory: bool) -> None:
        def as_tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array).pin_memory() if pin_memory else torch.tensor(array)

        self.keys = job.recording.layout.keys
        self.pipeline: Any = pipeline if job.reads_pipeline else None
        self.replay = Replay(job, as_tensor)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        yield from self.replay
        while True:
            batch = None
            for batch in self.pipeline:
                yield dict(zip(self.keys, map(_in_float32, leaves(batch)), strict=True))
            if batch is None:
                raise InputError("The data gave no batch in a later epoch. Give a pipeline that can start again.")


def _in_float32(leaf: Any) -> Tensor:
    tensor = torch.as_tensor(leaf)
    return tensor.float() if tensor.dtype == torch.float64 else tensor
