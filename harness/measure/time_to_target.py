"""Wall time to a validation loss, from the start of a new process with empty caches."""

import math
import time

from harness.errors import InputError
from harness.measure.arm_run import ArmRun
from harness.measure.timing import TrainToTarget
from harness.results.records import TimeToTarget
from harness.workers.messages import WorkerFailure
from harness.workloads.epochs import Epoch
from harness.workloads.job import Job


def check_target(job: Job, target: float, max_epochs: int) -> None:
    if not job.trains:
        raise InputError(f"'{job.workload.name}' has no model, and so no loss. Leave out --target-loss.")
    if not job.has_validation:
        raise InputError(f"--target-loss needs validation data. {job.model.validation_cure}")
    if not 0 <= target < math.inf or max_epochs < 1:
        raise InputError("--target-loss must be a number of at least 0, and --max-epochs at least 1.")


def time_to_target(run: ArmRun, target: float, max_epochs: int) -> TimeToTarget:
    outcome = TimeToTarget()
    started = time.monotonic()

    def note_epoch(epoch: Epoch) -> None:
        outcome.validation_losses.append(epoch.score)
        outcome.epochs = epoch.epoch
        outcome.steps = epoch.epoch * run.job.plan.steps
        if epoch.score <= target:
            outcome.reached = True
            outcome.seconds = time.monotonic() - started

    try:
        with run.launcher.start(run.arm.framework, run.other_cache("target"), cold=True) as worker:
            uncounted_s = worker.call(
                TrainToTarget(run.job.for_training(), run.arm.mode, run.weights, target, max_epochs), note_epoch
            )
    except WorkerFailure as failure:
        outcome.reason = str(failure)
        return outcome
    if outcome.seconds is not None:
        outcome.seconds -= uncounted_s
    if not math.isfinite(outcome.validation_losses[-1]):
        outcome.reason = "Its loss stopped being finite. Lower its learning_rate."
    elif not outcome.reached:
        best = min(outcome.validation_losses)
        outcome.reason = f"Its best validation loss was {best:.4g}. Raise --max-epochs or the target."
    return outcome
