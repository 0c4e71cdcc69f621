"""Inside a worker: whole epochs of training, with validation at the end of each."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.data.recordings import Recordings
from harness.workloads.contract import Backend, Trainer
from harness.workloads.job import Job, WindowJob


@dataclass(frozen=True)
class Epoch:
    """The figures of one finished epoch."""

    epoch: int
    """Counted from 1."""
    loss: float
    validation_loss: float | None
    seconds: float

    @property
    def score(self) -> float:
        """The loss by which epochs are ranked."""
        return self.loss if self.validation_loss is None else self.validation_loss


def run_epochs(
    backend: Backend,
    trainer: Trainer,
    job: Job,
    done: int,
    after_epoch: Callable[[Epoch], bool],
    during_epoch: Callable[[int, int], None] = lambda epoch, step: None,
) -> None:
    """Go on from `done` epochs until `after_epoch` says to stop. A loss that is not finite ends its epoch at once."""
    plan = job.plan
    step = 0
    total = 0.0
    started = time.perf_counter()

    def begin_epoch() -> None:
        # Dropout depends on the epoch alone, so that a resumed run repeats an unbroken one.
        trainer.reseed(int(np.random.SeedSequence([job.settings.seed, done]).generate_state(1)[0]) // 2)

    def after_step(loss: Any) -> bool:
        nonlocal done, step, total, started
        examples = min(plan.batch_size, plan.epoch_examples - step * plan.batch_size)
        total += float(backend.to_numpy(loss)) * examples
        step += 1
        during_epoch(done + 1, step)
        if step < plan.steps and math.isfinite(total):
            return True
        done += 1
        validation = validation_loss(trainer, job) if math.isfinite(total) else math.nan
        epoch = Epoch(done, total / plan.epoch_examples, validation, time.perf_counter() - started)
        go_on = after_epoch(epoch) and math.isfinite(epoch.score)
        step = 0
        total = 0.0
        started = time.perf_counter()
        begin_epoch()
        return go_on

    begin_epoch()
    trainer.run(after_step, done)


def validation_loss(trainer: Trainer, job: Job) -> float | None:
    """Return the mean loss of the validation examples, or None if there are none."""
    if isinstance(job, WindowJob) and job.validation_set and job.model.validates_recordings(job.settings):
        return job.model.recordings_loss(job.settings, trainer.state().weights, Recordings.of(job.validation_set))
    losses, sizes = [], []
    for batch, size in job.validation_batches():
        losses.append(trainer.evaluate(batch)[0])
        sizes.append(size)
    return float(np.average(losses, weights=sizes)) if losses else None
