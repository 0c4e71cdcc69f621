"""The real parity gate, with its arms observed in the long-lived framework processes."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from safetensors.numpy import save_file

from harness.measure.observation import Observe, TraceArm
from harness.measure.parity import Gate
from harness.workers.task import Context
from harness.workloads.preparation import prepare_job
from harness.workloads.registry import find_workload
from tests.frameworks import backend, call_in

TINY = {
    "frae": {"window": 6, "batch_size": 8, "sequences": 40},
    "lstm-ae": {"window": 5, "batch_size": 8, "sequences": 2, "units": 6, "channels": 3},
    "landmarks": {"window": 10, "batch_size": 6, "sequences": 30, "width": 8, "heads": 2, "blocks": 1, "classes": 4},
    "siamese": {
        "window": 17,
        "batch_size": 6,
        "sequences": 40,
        "embedding": 5,
        "filters": "4,6,4,4",
        "dense": "7,3",
        "vocabulary": 60,
    },
    "windows": {"window": 5, "batch_size": 16, "sequences": 3},
    "augment": {"window": 8, "batch_size": 3, "sequences": 7},
}


def tiny_job(folder, name="frae", source=None, **changes):
    workload = find_workload(name)
    settings = workload.defaults.changed({**TINY[name], "last_batch": "drop", **changes})
    return prepare_job(workload, settings, source, Path(tempfile.mkdtemp(dir=folder)))


def gate_for(job, weights=None, precision="float32"):
    reference = job.workload.reference() if job.trains else None
    return Gate(job, weights or job.initial_weights(), reference, precision)


def check(job, *arms, fault=None, precision="float32", weights=None):
    """Return each arm's outcome. `fault` takes a MonkeyPatch and plants something in the framework's process."""
    gate = gate_for(job.for_parity(), weights, precision)
    save_file(gate.weights, job.folder / "weights")
    return [gate.check(_Observer(*arm.split(":"), fault, precision)) for arm in arms]


def assert_parity(job, *arms):
    for arm, outcome in zip(arms, check(job, *arms), strict=True):
        assert outcome.passed, f"{arm}: {outcome.message}"


@dataclass
class _Observer:
    framework: str
    mode: str
    fault: Callable | None
    precision: str

    def observe(self, job):
        observation, _ = self._call(Observe(job, self.mode, job.folder / "weights"))
        return observation

    def trace(self, job):
        return self._call(TraceArm(job, self.mode, job.folder / "weights"))

    def _call(self, task):
        return call_in(self.framework, _run, self.framework, task, self.fault, self.precision)


def _run(framework, task, fault, precision):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        backend(framework).use_precision(precision)
        stack.callback(backend(framework).use_precision, "float32")
        if fault:
            fault(patch)
        return task.run(Context(framework, print, dict))
