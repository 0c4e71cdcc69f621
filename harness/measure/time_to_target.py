"""Wall time to a validation loss, from the start of a process with empty caches."""

import math
import time
from typing import Any

from harness.errors import InputError
from harness.measure.arm_run import ArmRun
from harness.results.records import TimeToTarget
from harness.workers.worker import WorkerFailure
from harness.workloads.description import TrainableWorkload
from harness.workloads.job import Job


def check_target(job: Job, target: float, max_epochs: int) -> None:
    if not isinstance(job.workload, TrainableWorkload):
        raise InputError(f"'{job.workload.name}' has no model, and so no loss. Leave out --target-loss.")
    if not len(job.examples.validation):
        raise InputError("--target-loss needs validation data. Raise --set validation, or pass a shorter --window.")
    if not 0 <= target < math.inf or max_epochs < 1:
        raise InputError("--target-loss must be a number of at least 0, and --max-epochs at least 1.")


def race(arm_run: ArmRun, target: float, max_epochs: int) -> TimeToTarget:
    arguments = {**arm_run.arguments(arm_run.job), "target": target, "max_epochs": max_epochs}
    cache = arm_run.cache.with_name(f"{arm_run.cache.name}r")
    outcome, started = TimeToTarget(), time.monotonic()

    def note_epoch(event: dict[str, Any]) -> None:
        outcome.validation_losses.append(event["validation_loss"])
        outcome.epochs = len(outcome.validation_losses)
        outcome.steps = outcome.epochs * arm_run.job.plan.steps
        if event["validation_loss"] <= target:
            outcome.reached, outcome.seconds = True, time.monotonic() - started

    try:
        arm_run.launcher.call(arm_run.arm.framework, "harness.measure.timing:train_to", arguments, cache, note_epoch)
    except WorkerFailure as failure:
        outcome.reason = str(failure)
    else:
        if not math.isfinite(outcome.validation_losses[-1]):
            outcome.reason = "Its loss stopped being finite. Lower its learning_rate."
        elif not outcome.reached:
            outcome.reason = (
                f"Its best validation loss was {min(outcome.validation_losses):.4g}. Raise --max-epochs or the target."
            )
    return outcome
