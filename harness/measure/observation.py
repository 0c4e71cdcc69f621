"""Inside a worker: record what an arm computes, for the parity gate to judge."""

import math
import time
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, cast

import numpy as np
from safetensors.numpy import load_file

from harness.machine import peak_host_bytes
from harness.measure.arm_task import ArmTask
from harness.measure.serving import ServingRunner
from harness.workers.task import Context, Task
from harness.workloads.contract import Backend, Runner, State, Trace, Trainer
from harness.workloads.description import Tensors
from harness.workloads.job import PARITY_STEPS, Job

OPTIMISER_STEPS = 3
_SCHEDULE_SAMPLES = 50
_SMALLEST_EPSILON = 1e-15


class Stage(StrEnum):
    """What parity compares, in the order in which it is judged."""

    COUNTS = "counts"
    OUTPUTS = "outputs"
    GRADIENTS = "gradients"
    OPTIMISER = "optimiser"
    SCHEDULE = "schedule"
    WEIGHTS = "weights"
    LOSSES = "losses"
    BATCHES = "batches"
    """The only tensors of a job without a model."""


@dataclass(frozen=True)
class StartUp:
    """What an arm's start cost, once its framework had been imported."""

    setup_s: float
    first_step_s: float
    peak_host_bytes: int
    later_step_s: float = math.inf
    """Roughly how long a step took after that."""


@dataclass(frozen=True)
class Observation:
    stages: dict[Stage, Tensors]
    parameters: int | None = None
    updates: int | None = None
    """How many the optimiser counted in the first steps."""
    epochs: list[int] = field(default_factory=list)
    """The epoch number that each of a pipeline's batches carried."""


@dataclass(frozen=True)
class Observe(ArmTask, Task[tuple[Observation, StartUp]]):
    """Take the arm's first steps as they are later timed, and only then copy out what it computes.

    In that order, the start-up of a cold worker is the arm's own, in time and in memory.
    """

    def run(self, context: Context) -> tuple[Observation, StartUp]:
        context.backend.check_mode(self.mode)
        runner, losses, start_up = _start(self, context, PARITY_STEPS)
        if not self.job.trains:
            return _observe_batches(context.backend, runner), start_up
        return _observe_training(cast(Trainer, runner), self.job, load_file(self.weights), losses), start_up


@dataclass(frozen=True)
class StartArm(ArmTask, Task[StartUp]):
    """Take the arm's first two steps, and nothing else."""

    def run(self, context: Context) -> StartUp:
        context.backend.check_mode(self.mode)
        _, _, start_up = _start(self, context, self.job.opening_steps + 1)
        return start_up


@dataclass(frozen=True)
class AnswerInputs(ArmTask, Task[tuple[list[Tensors], StartUp]]):
    """Start an arm of `--inference`, and then reply with its outputs for each of the job's inputs."""

    def run(self, context: Context) -> tuple[list[Tensors], StartUp]:
        context.backend.check_mode(self.mode)
        runner, _, start_up = _start(self, context, steps=2)
        assert isinstance(runner, ServingRunner)
        return [runner.step(inputs) for inputs in runner.inputs], start_up


@dataclass(frozen=True)
class TraceArm(ArmTask, Task[Trace]):
    """Follow a part of the first batch through the arm's layers."""

    def run(self, context: Context) -> Trace:
        return self.trainer(context).trace(self.job.model.traced_batch(self.job.first_batch()))


def shared_gradients(job: Job, step: int) -> Tensors:
    """Return seeded gradients from far below epsilon up to 1, so that any other place or value of epsilon shows."""
    generator = np.random.default_rng([job.settings.seed, step])
    epsilons = [group.epsilon for group in job.optimiser.groups if group.epsilon]
    lowest = np.log10(max(_SMALLEST_EPSILON, min(epsilons, default=job.settings.epsilon))) - 2
    return {
        name: (generator.choice([-1.0, 1.0], shape) * 10 ** generator.uniform(lowest, 0, shape)).astype(np.float32)
        for name, shape in job.model.trained_shapes(job.settings).items()
    }


def scheduled_steps(job: Job) -> list[int]:
    """Return the steps at which learning rates are compared: the first ones, and others all through the schedule."""
    last = job.optimiser.scheduled_steps - 1
    if not last:
        return []
    spread = [*np.geomspace(1, last, _SCHEDULE_SAMPLES), *np.linspace(0, last, _SCHEDULE_SAMPLES)]
    return sorted({round(step) for step in spread})


def _start(task: ArmTask, context: Context, steps: int) -> tuple[Runner, list[float], StartUp]:
    """Set the arm up and take its first steps. Return its runner, its losses, and what the start cost."""
    backend = context.backend
    losses: list[float] = []
    step_ends: list[float] = []

    def after_step(result: Any) -> bool:
        backend.synchronise()
        step_ends.append(time.perf_counter())
        if task.job.trains:
            losses.append(float(backend.to_numpy(result)))
        return len(step_ends) < steps

    started = time.perf_counter()
    runner = task.runner(context)
    set_up = time.perf_counter()
    runner.run(after_step)
    opened = step_ends[task.job.opening_steps - 1]
    start_up = StartUp(
        set_up - started - task.uncounted_s(runner), opened - set_up, peak_host_bytes(), step_ends[-1] - step_ends[-2]
    )
    return runner, losses, start_up


def _observe_training(trainer: Trainer, job: Job, first_weights: Tensors, losses: list[float]) -> Observation:
    final = trainer.state()
    stages = {Stage.WEIGHTS: final.weights, Stage.LOSSES: {"losses": np.array(losses)}}

    trainer.load(State(first_weights))
    trainer.run(lambda loss: False)
    stages[Stage.GRADIENTS] = trainer.first_gradients()

    if steps := scheduled_steps(job):
        trainer.load(State(first_weights))
        stages[Stage.SCHEDULE] = trainer.learning_rates(steps)

    # From zero weights, the updates are not lost in the rounding of what they are added to.
    trainer.load(State({name: np.zeros_like(value) for name, value in first_weights.items()}))
    for step in range(OPTIMISER_STEPS):
        trainer.apply(shared_gradients(job, step))
    updated = trainer.state().weights
    stages[Stage.OPTIMISER] = {name: updated[name] for name in job.model.trained_shapes(job.settings)}

    trainer.load(State(first_weights))
    stages[Stage.OUTPUTS] = {"outputs": trainer.outputs(job.first_batch())}
    return Observation(stages, trainer.parameter_count(), final.step)


def _observe_batches(backend: Backend, runner: Runner) -> Observation:
    batches: Tensors = {}
    epochs: list[int] = []

    def after_step(batch: dict[str, Any]) -> bool:
        batches[f"batch {len(batches)}"] = np.array(backend.to_numpy(batch["x"]))
        epochs.append(int(batch["epoch"]))
        return len(batches) < PARITY_STEPS

    runner.run(after_step)
    return Observation({Stage.BATCHES: batches}, epochs=epochs)
