"""A job's batches: the pipeline, and the augmentation that is left for the step."""

import threading
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from harness.workloads.contract import PER_EXAMPLE_PIPELINES, AfterStep, Runner, feed
from harness.workloads.job import ArrayJob, Job, WindowJob
from harness.workloads.recorded_job import RecordedJob
from models_tf.runtime.array_dataset import array_dataset
from models_tf.runtime.recorded_batches import RecordedBatches
from models_tf.twins.augment import Augmenter
from models_tf.twins.pipelines import window_dataset


class Feeder:
    def __init__(self, job: Job, mode: str, pipeline: Any = None) -> None:
        self.job = job
        self.recorded = RecordedBatches(job, pipeline) if isinstance(job, RecordedJob) else None
        self.mode = mode
        augmenter = Augmenter(job.augmentation, job.settings.seed, job.draws()) if job.augmentation else None
        self.in_pipeline = augmenter if mode in PER_EXAMPLE_PIPELINES else None
        self.in_step = None if self.in_pipeline else augmenter

    def batches(self, first_epoch: int) -> tf.data.Dataset:
        job = self.job
        if self.recorded:
            return self.recorded.as_dataset()
        if isinstance(job, ArrayJob):
            return array_dataset(job, first_epoch)
        assert isinstance(job, WindowJob)
        return window_dataset(
            job.training_set, job.plan, first_epoch=first_epoch, epochs=None, mode=self.mode, augmenter=self.in_pipeline
        )

    def feed(self, runner: Runner, step: Callable[[Any], Any], after_step: AfterStep, first_epoch: int) -> None:
        """Take a step on each batch, until `after_step` says to stop."""
        held = [iter(self.recorded or self.batches(first_epoch))]
        try:
            feed(runner, held[0], step, after_step)
        finally:
            # Dropping an iterator waits for a sleeping thread of tf.data's, often for ten seconds.
            threading.Thread(target=held.clear, daemon=True).start()

    def finish(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        return {**batch, "x": self.in_step(batch["x"], batch["step"])} if self.in_step else batch


class PipelineRunner:
    """An arm whose step is fetching one finished batch."""

    def __init__(self, job: Job, mode: str) -> None:
        self.feeder = Feeder(job, mode, job.workload.own_pipeline("tf"))
        self.input_wait_s: float | None = 0.0
        self.finish = tf.function(self.feeder.finish) if self.feeder.in_step else None
        self.on_gpu = bool(tf.config.get_visible_devices("GPU"))

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        self.feeder.feed(self, self.finish or self._on_device, after_step, first_epoch)

    def _on_device(self, batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if not self.on_gpu:
            return batch
        return batch | {name: tf.identity(batch[name]) for name in (batch if self.feeder.recorded else ["x"])}

    def compilations(self) -> int:
        return int(self.finish.experimental_get_tracing_count()) if self.finish else 0

    def notes(self) -> list[str]:
        return []

    def compiler_flags(self) -> dict[str, Any]:
        return {}
