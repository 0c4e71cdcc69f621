"""The real parity gate, with its arms observed in the long-lived framework processes."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from harness.measure.observation import observe
from harness.measure.parity import Gate, Observation, initial_weights, parity_job
from harness.workers.task_loop import Context
from harness.workloads.registry import find_workload
from harness.workloads.job import Job
from harness.workloads.preparation import prepare_job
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


def check(job, *arms, fault=None, precision="float32"):
    """Each arm's outcome. `fault` takes a MonkeyPatch and plants something in the framework's process."""
    job = parity_job(job)
    gate, weights = Gate(job, initial_weights(job), precision), job.folder / "weights"
    save_file(gate.weights, weights)

    def outcome(arm):
        framework, mode = arm.split(":")

        def observer(case):
            facts = call_in(framework, _observe, framework, mode, case.to_dict(), str(weights), fault, precision)
            return Observation(load_file(job.folder / "observed"), facts)

        return gate.check(observer)

    return [outcome(arm) for arm in arms]


def assert_parity(job, *arms):
    for arm, outcome in zip(arms, check(job, *arms), strict=True):
        assert outcome.passed, f"{arm}: {outcome.message}"


def _observe(framework, mode, job, weights, fault, precision):
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        backend(framework).use_precision(precision)
        stack.callback(backend(framework).use_precision, "float32")
        if fault:
            fault(patch)
        out = str(Job.from_dict(job).folder / "observed")
        return observe(Context(framework, backend(framework), print, dict), job, mode, weights, out)
