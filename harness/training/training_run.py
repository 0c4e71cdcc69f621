"""Driving the workers of a training run: one trains, and with a codebook a second fine-tunes once that is fitted."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.model.checkpoint import Checkpoint, load_checkpoint
from harness.progress import Progress
from harness.results.statuses import TrainingStatus
from harness.training.codebook import is_pending, with_fitted_codebook
from harness.training.fit_task import Fit, WithinEpoch
from harness.workers.launcher import Launcher
from harness.workers.messages import Cause, WorkerFailure
from harness.workloads.arms import Arm, choose_arms
from harness.workloads.description import Workload
from harness.workloads.epochs import Epoch
from harness.workloads.job import WindowJob

FALLBACK_ARM = "torch:eager"


def one_arm(workload: Workload, name: str) -> Arm:
    arm, *others = choose_arms(workload.family, name)
    if reason := arm.why_lacking(workload):
        raise InputError(reason)
    if others:
        raise InputError("Training takes one arm. To run several, use 'twinbench compare'.")
    return arm


@dataclass
class TrainingRun:
    launcher: Launcher
    arm: Arm
    folder: Path
    epochs: int
    patience: int
    progress: Progress
    has_started: bool = False
    """Whether a step has been taken, and the folder therefore holds a checkpoint."""
    _last_epoch: str = "Training"

    def train(self, job: WindowJob, start: Checkpoint) -> TrainingStatus:
        if not is_pending(start):
            return self._fit(job, start, self.epochs)
        assert start.run.codec is not None
        if start.epochs < start.run.codec["after_epoch"]:
            status = self._fit(job, start, min(self.epochs, start.run.codec["after_epoch"]))
            if status == TrainingStatus.DIVERGED:
                return status
            start = load_checkpoint(self.folder)
        self.progress("Fitting the codebook", None)
        start = with_fitted_codebook(start, job)
        return self._fit(dataclasses.replace(job, settings=start.settings), start, self.epochs)

    def train_or_fall_back(self, job: WindowJob, start: Checkpoint) -> TrainingStatus:
        """Train with an arm that the user did not choose, or with the plainest if that one is unavailable."""
        try:
            return self.train(job, start)
        except WorkerFailure as failure:
            if failure.cause is not Cause.UNAVAILABLE or self.arm.name == FALLBACK_ARM:
                raise
            self.progress(f"{self.arm.name} is unavailable, so {FALLBACK_ARM} trains. {failure}", None)
        self.arm = one_arm(job.workload, FALLBACK_ARM)
        return self.train(job, start.with_run(arm=FALLBACK_ARM))

    def _fit(self, job: WindowJob, start: Checkpoint, epochs: int) -> TrainingStatus:
        self.progress(f"Starting {self.arm.name}", None)
        task = Fit(job, self.arm.mode, start, self.folder.absolute(), epochs, self.patience)
        return self.launcher.call(self.arm.framework, task, self._show)

    def _show(self, event: Epoch | WithinEpoch) -> None:
        self.has_started = True
        if isinstance(event, WithinEpoch):
            self.progress(self._last_epoch, (event.epoch - 1 + event.share) / self.epochs)
            return
        self._last_epoch = f"Epoch {event.epoch} of {self.epochs}: loss {event.loss:.4g}"
        if event.validation_loss is not None:
            self._last_epoch += f", validation {event.validation_loss:.4g}"
        self.progress(self._last_epoch, event.epoch / self.epochs)
