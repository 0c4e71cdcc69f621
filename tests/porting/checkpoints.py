"""Checkpoints to port: seeded weights, moved off the defaults that would hide a wrong mapping."""

import numpy as np

from harness import Scaling
from harness.data.examples import Preprocessing
from harness.model.checkpoint import Checkpoint, Run
from harness.workloads.contract import State
from tests.gate import tiny_job


def checkpoint(folder, name, arm="torch:eager", **changes):
    job, generator = tiny_job(folder, name, **changes), np.random.default_rng(0)
    weights = {
        name: (value + generator.uniform(-0.1, 0.1, value.shape)).astype(np.float32)
        for name, value in job.initial_weights().items()
    }
    known = job.examples.preprocessing
    if known.scaling:
        channels = np.arange(len(known.columns))
        known = Preprocessing(known.columns, Scaling((100.0 * channels - 50).tolist(), (2.0**channels).tolist()))
    made = Checkpoint(job.workload, job.settings, known, State(weights), Run(arm, None, "synthetic"))
    made.save(folder / "checkpoint.safetensors")
    return made
