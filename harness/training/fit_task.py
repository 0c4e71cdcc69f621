"""Inside a worker: train on from a checkpoint, and write one at the end of each epoch."""

import dataclasses
import math
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, CodecPlan
from harness.results.statuses import TrainingStatus
from harness.workers.task import Context, Task
from harness.workloads.contract import State, Trainer
from harness.workloads.epochs import Epoch, run_epochs, validation_loss
from harness.workloads.job import Job

_REPORT_S = 0.25


@dataclass(frozen=True)
class WithinEpoch:
    """The event that says how far an epoch has come. A finished one is emitted as an `Epoch`."""

    epoch: int
    share: float


@dataclass(frozen=True)
class Fit(Task[TrainingStatus]):
    """Train up to `epochs` in total, and reply with why it stopped."""

    job: Job
    mode: str
    start: Checkpoint
    folder: Path
    epochs: int
    patience: int

    def run(self, context: Context) -> TrainingStatus:
        context.backend.check_mode(self.mode)
        trainer = context.backend.trainer(self.job, self.mode)
        trainer.load(self.start.state)
        checkpoint = self.start
        if checkpoint.run.best_score is None:  # a new model, or one that has just been given its codebook
            checkpoint = self._begin(trainer)
        status = self._status(checkpoint)
        reported = 0.0

        def during_epoch(epoch: int, step: int) -> None:
            nonlocal reported
            if time.monotonic() - reported > _REPORT_S:
                reported = time.monotonic()
                context.emit(WithinEpoch(epoch, step / self.job.plan.steps))

        def after_epoch(epoch: Epoch) -> bool:
            nonlocal checkpoint, status
            state = trainer.state()
            if not (math.isfinite(epoch.score) and _is_finite(state)):
                status = TrainingStatus.DIVERGED
                return False
            checkpoint = self._save_epoch(dataclasses.replace(checkpoint, state=state), epoch)
            context.emit(epoch)
            status = self._status(checkpoint)
            return status is None

        if status is None:
            run_epochs(context.backend, trainer, self.job, checkpoint.epochs, after_epoch, during_epoch)
        assert status is not None
        return status

    def _begin(self, trainer: Trainer) -> Checkpoint:
        """Save the start as the best so far, with its loss unless its weights are random."""
        score = validation_loss(trainer, self.job) if self.start.epochs or self.start.has_codebook else None
        codec = self.start.run.codec
        if codec and self.start.settings.codebook_size:
            codec = CodecPlan(loss_when_fitted=score) | codec
        checkpoint = self.start.with_run(best_epoch=self.start.epochs, best_score=score, codec=codec)
        checkpoint.save(self.folder / BEST_FILE)
        checkpoint.save(self.folder / LAST_FILE)
        return checkpoint

    def _save_epoch(self, checkpoint: Checkpoint, epoch: Epoch) -> Checkpoint:
        checkpoint = checkpoint.with_run(history=[*checkpoint.run.history, epoch])
        # The best goes first: after a kill between the two, this epoch is simply run again.
        if checkpoint.run.best_score is None or epoch.score < checkpoint.run.best_score:
            checkpoint = checkpoint.with_run(best_epoch=epoch.epoch, best_score=epoch.score)
            checkpoint.save(self.folder / BEST_FILE)
        checkpoint.save(self.folder / LAST_FILE)
        return checkpoint

    def _status(self, checkpoint: Checkpoint) -> TrainingStatus | None:
        """Return why training stops here, or None if it goes on."""
        if checkpoint.epochs >= self.epochs:
            return TrainingStatus.FINISHED
        settings = checkpoint.settings
        # It starts at a baseline, and may well be worse than that until its learning rate has fallen.
        if checkpoint.searches and settings.schedule != "constant" and checkpoint.state.step < settings.schedule_steps:
            return None
        if 0 < self.patience <= checkpoint.epochs - checkpoint.run.best_epoch:
            return TrainingStatus.STOPPED_EARLY
        return None


def _is_finite(state: State) -> bool:
    return all(np.isfinite(tensor).all() for tensor in (*state.weights.values(), *state.second_moment.values()))
