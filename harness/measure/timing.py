"""Inside a worker: take one sample of an arm."""

import time
from typing import Any

from safetensors.numpy import load_file

from harness.machine import peak_host_bytes
from harness.measure.stopwatch import KEPT_LOSSES, Stopwatch
from harness.workers.serving import Context
from harness.workloads.contract import Runner, State
from harness.workloads.description import ModelWorkload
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
