"""Inside a worker: take one sample of an arm, or train it to a target."""

import contextlib
import itertools
import math
import time
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from harness.machine import peak_host_bytes
from harness.measure.stopwatch import KEPT_LOSSES, Stopwatch
from harness.workers.task_loop import Context
from harness.workloads.contract import Runner, State
from harness.workloads.description import TrainableWorkload
from harness.workloads.epochs import Epoch, run_epochs
from harness.workloads.job import Job

_PROFILED_S, _PROFILED_STEPS = 0.2, 10


def _runner(context: Context, job: Job, mode: str, weights: str) -> Runner:
    if not isinstance(job.workload, TrainableWorkload):
        return context.backend.pipeline(job, mode)
    trainer = context.backend.trainer(job, mode)
    trainer.load(State(load_file(weights)))
    return trainer


def sample(context: Context, job: dict[str, Any], mode: str, weights: str) -> dict[str, Any]:
    backend, case = context.backend, Job.from_dict(job)
    trains = isinstance(case.workload, TrainableWorkload)
    started = time.perf_counter()
    runner = _runner(context, case, mode, weights)
    setup_s = time.perf_counter() - started

    def next_turn(step_s: float) -> float:
        context.emit({"step_s": step_s})
        return float(context.receive()["seconds"])

    stopwatch = Stopwatch(runner, backend.synchronise, next_turn, KEPT_LOSSES if trains else 0)
    runner.run(stopwatch)
    return {
        **stopwatch.figures,
        **({} if trains else {"input_wait_share": None}),
        "setup_s": setup_s,
        "peak_host_bytes": peak_host_bytes(),
        "peak_device_bytes": backend.peak_device_bytes(),
        "losses": [float(backend.to_numpy(loss)) for loss in stopwatch.losses],
        "notes": runner.notes(),
        "compiler_flags": runner.compiler_flags(),
    }


def profile(context: Context, job: dict[str, Any], mode: str, weights: str, folder: str) -> None:
    """Trace a few steps, after those that compile."""
    steps, until = itertools.count(-1), math.inf
    with contextlib.ExitStack() as stack:

        def after_step(_: Any) -> bool:
            nonlocal until
            context.backend.synchronise()
            if not (traced := next(steps)):
                stack.enter_context(context.backend.profiler(Path(folder)))
                until = time.perf_counter() + _PROFILED_S
            return traced < _PROFILED_STEPS and time.perf_counter() < until

        _runner(context, Job.from_dict(job), mode, weights).run(after_step)


def train_to(context: Context, job: dict[str, Any], mode: str, weights: str, target: float, max_epochs: int) -> None:
    """Train until the validation loss is down to `target`. The parent holds the clock, so that start-up counts."""
    case = Job.from_dict(job)
    trainer = context.backend.trainer(case, mode)
    trainer.load(State(load_file(weights)))

    def after_epoch(epoch: Epoch) -> bool:
        context.emit({"validation_loss": epoch.score})
        return epoch.score > target and epoch.epoch < max_epochs

    run_epochs(context.backend, trainer, case, 0, after_epoch)
