"""Inside a worker: an arm whose step is one call of a model or a ported file."""

import dataclasses
import itertools
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from harness.model.alignment import named_operations
from harness.model.inference_job import InferenceJob
from harness.workers.task import Context
from harness.workloads.contract import AfterStep, Served, Server
from harness.workloads.signatures import Run, Tensors

TAIL = 0.99


@dataclass(frozen=True)
class Latency:
    median_s: float
    tail_s: float


class ServingRunner:
    def __init__(self, job: InferenceJob, mode: str, context: Context) -> None:
        self.inputs = job.inputs.read()
        self.factory_s = 0.0
        self.server: Server
        if job.open_file:
            self.server = _FileServer(job.open_file())
        else:
            served = _served(job, context)
            self.factory_s = served.factory_s
            self.server = context.backend.server(served, mode, self.inputs[0])
        self.input_wait_s: float | None = 0.0
        self._seconds = array("d")

    def step(self, inputs: Tensors) -> Tensors:
        return self.server.answer(inputs)

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        for inputs in itertools.cycle(self.inputs):
            started = perf_counter()
            outputs = self.step(inputs)
            self._seconds.append(perf_counter() - started)
            if not after_step(outputs):
                return

    def compilations(self) -> int:
        return self.server.compilations()

    def notes(self) -> list[str]:
        return self.server.notes()

    def compiler_flags(self) -> dict[str, Any]:
        return self.server.compiler_flags()

    def latency(self, timed_steps: Sequence[range]) -> Latency:
        """Return the median and the tail of the single calls with these numbers."""
        seconds = np.array(self._seconds)[list(itertools.chain(*timed_steps))]
        return Latency(float(np.median(seconds)), float(np.quantile(seconds, TAIL)))


def _served(job: InferenceJob, context: Context) -> Served:
    source, names = job.workload.source, job.workload.layer_names
    served = source.served(context, job.folder)
    if names is None:
        return served
    return dataclasses.replace(served, modules=named_operations(source.inspect(context), names))


class _FileServer:
    def __init__(self, run: Run) -> None:
        self.answer = run

    def compilations(self) -> int:
        return 0

    def notes(self) -> list[str]:
        return []

    def compiler_flags(self) -> dict[str, Any]:
        return {}
