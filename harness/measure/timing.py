"""Inside a worker: take one sample of an arm, profile it, or train it to a target."""

import contextlib
import gc
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.machine import peak_host_bytes
from harness.measure.arm_task import ArmTask
from harness.measure.observation import StartUp
from harness.measure.serving import Latency, ServingRunner
from harness.measure.stopwatch import KEPT_LOSSES, Stopwatch
from harness.workers.task import Context, Task
from harness.workloads.epochs import Epoch, run_epochs

_PROFILED_S, _PROFILED_STEPS = 0.2, 10
_SETTLING_S = 0.005


@dataclass(frozen=True)
class WarmUp:
    """An arm emits this once it has taken its first step, and gets it back when it may warm up."""


@dataclass(frozen=True)
class AwaitingTurn:
    """The event with which a warm arm asks for its next `Turn`."""

    step_s: float
    inside_a_burst: bool
    """Whether its pipeline delivers in bursts, and needs more turns to be timed over whole ones."""


@dataclass(frozen=True)
class Turn:
    seconds: float
    """How long the arm may run. With 0 it ends, and replies."""
    core: int | None = None
    """Where its main thread starts the turn."""


@dataclass(frozen=True)
class Timing:
    """All that one timed process has measured."""

    start_up: StartUp
    warm_up_steps: int
    turn_step_s: list[float]
    input_wait_share: float | None
    recompilations: int
    peak_device_bytes: int | None
    losses: list[float]
    notes: list[str]
    compiler_flags: dict[str, Any]
    compilations: int = 0
    latency: Latency | None = None


@dataclass(frozen=True)
class TimeArm(ArmTask, Task[Timing]):
    """Warm up, and then take steps in the turns that the parent gives."""

    stopwatch = Stopwatch

    def run(self, context: Context) -> Timing:
        backend, trains = context.backend, self.job.trains
        # A forked worker's collector skips what was imported. An arm must pay for it, as a user's script does.
        gc.unfreeze()
        started = time.perf_counter()
        runner = self.runner(context)
        setup_s = time.perf_counter() - started - self.uncounted_s(runner)

        def next_turn(step_s: float) -> float:
            context.emit(AwaitingTurn(step_s, stopwatch.is_inside_a_burst()))
            turn: Turn = context.receive()
            if turn.core is not None:
                _move_to(turn.core)
            return turn.seconds

        def wait_to_warm_up() -> None:
            context.emit(WarmUp())
            context.receive()
            backend.reset_peak_device_bytes(runner)

        kept_losses = KEPT_LOSSES if trains else 0
        stopwatch: Stopwatch = self.stopwatch(
            runner,
            backend.synchronise,
            next_turn,
            kept_losses,
            before_warm_up=wait_to_warm_up,
            opening_steps=self.job.opening_steps,
        )
        runner.run(stopwatch)
        figures = stopwatch.figures
        return Timing(
            start_up=StartUp(setup_s, figures["first_step_s"], peak_host_bytes()),
            warm_up_steps=figures["warm_up_steps"],
            turn_step_s=figures["turn_step_s"],
            input_wait_share=figures["input_wait_share"] if trains else None,
            recompilations=figures["recompilations"],
            peak_device_bytes=backend.peak_device_bytes(),
            losses=[float(backend.to_numpy(loss)) for loss in stopwatch.losses],
            notes=runner.notes(),
            compiler_flags=runner.compiler_flags(),
            compilations=runner.compilations(),
            latency=runner.latency(stopwatch.timed_steps) if isinstance(runner, ServingRunner) else None,
        )


def _move_to(core: int) -> None:
    """Move this thread to the core, and leave it free to move on."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    # One of OpenMP's threads may be spinning there. The kernel moves it away once it sees both busy.
    until = time.perf_counter() + _SETTLING_S
    while time.perf_counter() < until:
        pass
    os.sched_setaffinity(0, allowed)


@dataclass(frozen=True)
class ProfileArm(ArmTask, Task[None]):
    """Write the framework's own trace of a few steps into the folder, after two steps that may compile."""

    folder: Path

    def run(self, context: Context) -> None:
        steps, until = 0, math.inf
        with contextlib.ExitStack() as stack:

            def after_step(_: Any) -> bool:
                nonlocal steps, until
                context.backend.synchronise()
                steps += 1
                if steps == 2:
                    stack.enter_context(context.backend.profiler(self.folder))
                    until = time.perf_counter() + _PROFILED_S
                return steps < 2 + _PROFILED_STEPS and time.perf_counter() < until

            self.runner(context).run(after_step)


@dataclass(frozen=True)
class TrainToTarget(ArmTask, Task[float]):
    """Train until the validation loss is down to `target`, and emit each `Epoch`.

    The parent holds the clock, so that the start of the process counts too. The reply is the seconds that do not.
    """

    target: float
    max_epochs: int

    def run(self, context: Context) -> float:
        def after_epoch(epoch: Epoch) -> bool:
            context.emit(epoch)
            return epoch.score > self.target and epoch.epoch < self.max_epochs

        trainer = self.trainer(context)
        run_epochs(context.backend, trainer, self.job, 0, after_epoch)
        return self.uncounted_s(trainer)
