"""Inside a worker: take one sample of an arm, or train it to a target."""

import time
from typing import Any

from safetensors.numpy import load_file

from harness.machine import peak_host_bytes
from harness.measure.stopwatch import KEPT_LOSSES, Stopwatch
from harness.workers.serving import Context
from harness.workloads.contract import Runner, State
from harness.workloads.description import ModelWorkload
from harness.workloads.epochs import Epoch, run_epochs
from harness.workloads.job import Job


def sample(context: Context, job: dict[str, Any], mode: str, weights: str) -> dict[str, Any]:
    backend, case = context.backend, Job.from_dict(job)
    trains = isinstance(case.workload, ModelWorkload)
    started = time.perf_counter()
    runner: Runner
    if trains:
        runner = trainer = backend.trainer(case, mode)
        trainer.load(State(load_file(weights)))
    else:
        runner = backend.pipeline(case, mode)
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
    }


def train_to(context: Context, job: dict[str, Any], mode: str, weights: str, target: float, max_epochs: int) -> None:
    """Train until the validation loss is down to `target`. The parent holds the clock, so that start-up counts."""
    case = Job.from_dict(job)
    trainer = context.backend.trainer(case, mode)
    trainer.load(State(load_file(weights)))

    def after_epoch(epoch: Epoch) -> bool:
        context.emit({"validation_loss": epoch.score})
        return epoch.score > target and epoch.epoch < max_epochs

    run_epochs(context.backend, trainer, case, 0, after_epoch)
