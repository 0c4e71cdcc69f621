"""Inside a worker: record what an arm computes, for the parity gate to judge."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from harness.data.windows import Batch
from harness.machine import peak_host_bytes
from harness.workers.task_loop import Context
from harness.workloads.contract import Backend, State, Trainer
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import PARITY_STEPS, Job

OPTIMISER_STEPS = 3


def observe(context: Context, job: dict[str, Any], mode: str, weights: str, out: str) -> dict[str, Any]:
    """Write the observed tensors to `out`, as `stage/name`. The first step is timed, as the caches are still empty."""
    context.backend.check_mode(mode)
    case = Job.from_dict(job)
    if isinstance(case.workload, TrainableWorkload):
        tensors, facts = _observe_training(context.backend, case, mode, load_file(weights))
    else:
        tensors, facts = _observe_pipeline(context.backend, case, mode)
    save_file({name: np.array(value, order="C") for name, value in tensors.items()}, Path(out))
    return {**facts, "peak_host_bytes": peak_host_bytes()}


def first_batch(job: Job) -> Batch:
    return job.windows.take(next(job.plan.batches(0)))


def shared_gradients(job: Job, step: int) -> Tensors:
    """Sizes from far below epsilon up to 1, so that any other place or value of epsilon shows."""
    generator = np.random.default_rng([job.settings.seed, step])
    lowest = np.log10(job.settings.epsilon) - 2
    return {
        name: (generator.choice([-1.0, 1.0], shape) * 10 ** generator.uniform(lowest, 0, shape)).astype(np.float32)
        for name, shape in job.model.trained_shapes(job.settings).items()
    }


def _observe_training(backend: Backend, job: Job, mode: str, weights: Tensors) -> tuple[Tensors, dict[str, Any]]:
    started = time.perf_counter()
    trainer = backend.trainer(job, mode)
    trainer.load(State(weights))
    facts: dict[str, Any] = {"setup_s": time.perf_counter() - started, "losses": []}
    stages: dict[str, Tensors] = {}

    def after_step(loss: Any) -> bool:
        facts["losses"].append(float(backend.to_numpy(loss)))
        if len(facts["losses"]) == 1:
            backend.synchronise()
            facts["first_step_s"] = time.perf_counter() - started - facts["setup_s"]
            # Adam's first moment holds the gradient that the timed step itself used.
            moments = trainer.state().first_moment
            stages["gradients"] = {name: moment / (1 - job.settings.beta1) for name, moment in moments.items()}
        return len(facts["losses"]) < PARITY_STEPS

    trainer.run(after_step)
    final = trainer.state()
    facts |= {"updates": final.step, "parameters": trainer.parameter_count()}
    stages |= {"weights": final.weights, "optimiser": _optimised(trainer, job, weights)}
    trainer.load(State(weights))
    batch = first_batch(job)
    stages["outputs"] = {"outputs": trainer.evaluate(batch)[1]}
    traced = trainer.layer_inputs(job.model.traced_input(batch["x"]))
    stages["layers"] = {f"{index}/{layer}": inputs for index, (layer, inputs) in enumerate(traced)}
    return {f"{stage}/{name}": value for stage, tensors in stages.items() for name, value in tensors.items()}, facts


def _optimised(trainer: Trainer, job: Job, weights: Tensors) -> Tensors:
    """From zero weights, so that the updates are not lost in the rounding of what they are added to."""
    trainer.load(State({name: np.zeros_like(value) for name, value in weights.items()}))
    for step in range(OPTIMISER_STEPS):
        trainer.apply(shared_gradients(job, step))
    updated = trainer.state().weights
    return {name: updated[name] for name in job.model.trained_shapes(job.settings)}


def _observe_pipeline(backend: Backend, job: Job, mode: str) -> tuple[Tensors, dict[str, Any]]:
    started = time.perf_counter()
    runner = backend.pipeline(job, mode)
    facts: dict[str, Any] = {"setup_s": time.perf_counter() - started, "epochs": []}
    tensors: Tensors = {}

    def after_step(batch: dict[str, Any]) -> bool:
        tensors[f"batches/batch {len(tensors)}"] = np.array(backend.to_numpy(batch["x"]))
        facts.setdefault("first_step_s", time.perf_counter() - started - facts["setup_s"])
        facts["epochs"].append(int(batch["epoch"]))
        return len(tensors) < PARITY_STEPS

    runner.run(after_step)
    return tensors, facts
