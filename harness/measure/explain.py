"""`--explain`: where the step of each framework's plain arm spends its time, layer by layer."""

import contextlib
import dataclasses
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.frameworks import framework_module
from harness.measure.arm_run import ArmRun
from harness.measure.arm_task import ArmTask
from harness.progress import Progress
from harness.results.records import Breakdown, LayerShare
from harness.workers.messages import WorkerFailure
from harness.workers.task import Context, Task
from harness.workloads.arms import Arm
from harness.workloads.job import Job
from harness.workloads.layer_times import (
    LOSS,
    LOSS_OR_NO_LAYER,
    NO_LAYER,
    OPTIMISER,
    WATCHING,
    LayerWatch,
    Part,
    StepTimes,
)

EXPLAINED_ARMS = ("tf:graph", "torch:eager")
_WARM_UP_STEPS = 3
_WATCHED_S = 1.5
_FEWEST_STEPS, _MOST_STEPS = 3, 20


def check_explainable(job: Job, arms: Sequence[Arm], device: str) -> None:
    if not job.has_model:
        raise InputError(f"'{job.workload.name}' has no model, and so no layers. Leave out --explain.")
    if device != "cpu":
        raise InputError("--explain reads the host's clock, which does not show a GPU's work. Use --profile there.")
    if not any(arm.name in EXPLAINED_ARMS for arm in arms):
        raise InputError(
            f"--explain needs {' or '.join(EXPLAINED_ARMS)} among the --arms. It cannot see into the others."
        )


def explain(runs: Sequence[ArmRun], progress: Progress) -> None:
    """Give a breakdown to the row of the first arm of each kind that can be explained."""
    for name, side in itertools.product(EXPLAINED_ARMS, dict.fromkeys(run.arm.side for run in runs)):
        named = [run for run in runs if (run.arm.name, run.arm.side) == (name, side) and not run.row.tuned_from]
        if not named:
            continue
        run = next((run for run in named if run.row.same_work), named[0])
        progress(f"Timing the layers: {run.arm.id}", None)
        try:
            task = ExplainArm(run.job, run.arm.mode, run.weights)
            run.row.breakdown = run.launcher.call(run.arm.framework, task, cache=run.cache)
        except WorkerFailure as failure:
            run.row.notes.append(f"Its layers could not be timed. {failure}")


@dataclass(frozen=True)
class WatchedStep:
    seconds: float
    input_wait_s: float
    parts: StepTimes


@dataclass(frozen=True)
class ExplainArm(ArmTask, Task[Breakdown]):
    """Watch some steps of a warm arm. It takes a process of its own, since watching slows them a little."""

    def run(self, context: Context) -> Breakdown:
        runner = self.runner(context)
        watches = framework_module(context.framework, "runtime.layer_watch")
        watch: LayerWatch = watches.TrainingWatch(runner) if self.job.trains else watches.ServingWatch(runner)
        ends: list[float] = []
        waited: list[float] = []
        warm_up_steps = 0
        with contextlib.ExitStack() as stack:

            def after_step(_: Any) -> bool:
                nonlocal warm_up_steps
                warm_up_steps += 1
                if warm_up_steps < _WARM_UP_STEPS:
                    return True
                if not ends:
                    stack.enter_context(watch.recording())
                ends.append(time.perf_counter())
                waited.append(runner.input_wait_s or 0.0)
                watched = len(ends) - 1
                return watched < _FEWEST_STEPS or (watched < _MOST_STEPS and ends[-1] - ends[0] < _WATCHED_S)

            runner.run(after_step)
        steps = [
            WatchedStep(ends[at + 1] - ends[at] - parts.pop(WATCHING, 0.0), waited[at + 1] - waited[at], parts)
            for at, parts in enumerate(watch.steps)
        ]
        if self.job.trains and self.job.model.has_loss_inside:
            steps = [dataclasses.replace(step, parts=_with_loss_outside(step.parts)) for step in steps]
        return breakdown_of(steps)


def _with_loss_outside(parts: StepTimes) -> StepTimes:
    """A job's twin computes its loss in one graph with the model, so the two cannot be told apart."""
    joined: StepTimes = {}
    for part, seconds in parts.items():
        own = Part(LOSS_OR_NO_LAYER, part.backward) if part.layer in (LOSS, NO_LAYER) else part
        joined[own] = joined.get(own, 0.0) + seconds
    return joined


def breakdown_of(steps: Sequence[WatchedStep]) -> Breakdown:
    """Return each part's share of a step.

    The work is taken from the quicker half of the steps, since a hiccup of the machine would be blamed on one layer.
    The input wait is taken from all, since a pipeline may deliver in bursts.
    """
    quicker = sorted(steps, key=lambda step: step.seconds - step.input_wait_s)[: (len(steps) + 1) // 2]
    input_wait_s = sum(step.input_wait_s for step in steps) / len(steps)
    step_s = input_wait_s + sum(step.seconds - step.input_wait_s for step in quicker) / len(quicker)
    shares: Counter[Part] = Counter()
    for step in quicker:
        shares.update({part: seconds / len(quicker) / step_s for part, seconds in step.parts.items()})
    unexplained = 1 - input_wait_s / step_s - sum(shares.values())
    optimiser = shares.pop(OPTIMISER, 0.0)
    names = dict.fromkeys(part.layer for part in shares)
    layers = [LayerShare(name, float(shares[Part(name)]), float(shares[Part(name, backward=True)])) for name in names]
    return Breakdown(layers, input_wait_s / step_s, optimiser, unexplained, step_s)
