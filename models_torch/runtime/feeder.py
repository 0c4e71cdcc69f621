"""A job's batches: the pipeline, and the augmentation that is left for the step."""

from collections.abc import Iterable
from typing import Any

import torch

from harness.workloads.contract import PER_EXAMPLE_PIPELINES, AfterStep, feed
from harness.workloads.job import ArrayJob, Job, WindowJob
from harness.workloads.recorded_job import RecordedJob
from models_torch.runtime.array_loader import array_loader
from models_torch.runtime.recorded_batches import RecordedBatches
from models_torch.twins.augment import Augmenter
from models_torch.twins.pipelines import window_loader


def tensors_of(batch: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Return the batch without its counts of epochs and steps."""
    return {name: value for name, value in batch.items() if isinstance(value, torch.Tensor)}


class Feeder:
    def __init__(self, job: Job, mode: str, device: torch.device, compiled: bool = False, pipeline: Any = None) -> None:
        self.job = job
        self.mode = mode
        self.device = device
        self.on_gpu = device.type != "cpu"
        self.recorded = RecordedBatches(job, pipeline, self.on_gpu) if isinstance(job, RecordedJob) else None
        augmenter = Augmenter(job.augmentation, job.settings.seed, job.draws()) if job.augmentation else None
        self.in_pipeline = augmenter if mode in PER_EXAMPLE_PIPELINES else None
        self.in_step = None if self.in_pipeline else augmenter
        if self.in_step:
            self.in_step.to(device)
            if compiled:
                self.in_step.transform = torch.compile(self.in_step.transform, fullgraph=True, dynamic=False)  # type: ignore[method-assign]

    def batches(self, first_epoch: int) -> Iterable[dict[str, Any]]:
        job = self.job
        if self.recorded:
            return self.recorded
        if isinstance(job, ArrayJob):
            return array_loader(job, first_epoch, pin_memory=self.on_gpu)
        assert isinstance(job, WindowJob)
        return window_loader(
            job.training_set,
            job.plan,
            first_epoch=first_epoch,
            epochs=None,
            mode=self.mode,
            augmenter=self.in_pipeline,
            workers=job.settings.loader_workers,
            pin_memory=self.on_gpu,
        )

    def finish(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Return the batch on the device, and augmented if the pipeline has left that for the step."""
        if self.on_gpu:
            batch = batch | {name: x.to(self.device, non_blocking=True) for name, x in tensors_of(batch).items()}
        return {**batch, "x": self.in_step(batch["x"], batch["step"])} if self.in_step else batch


class PipelineRunner:
    """An arm whose step is fetching one finished batch."""

    def __init__(self, job: Job, mode: str, device: torch.device) -> None:
        self.feeder = Feeder(job, mode, device, pipeline=job.workload.own_pipeline("torch"))
        self.input_wait_s: float | None = 0.0

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        feed(self, self.feeder.batches(first_epoch), self.feeder.finish, after_step)

    def compilations(self) -> int:
        return 0

    def notes(self) -> list[str]:
        return []

    def compiler_flags(self) -> dict[str, Any]:
        return {}
