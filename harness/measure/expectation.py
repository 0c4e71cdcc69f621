"""What an arm must compute, according to the NumPy reference."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from harness.data.windows import Batch
from harness.measure.adam import adam_step
from harness.measure.observation import OPTIMISER_STEPS, first_batch, shared_gradients
from harness.workloads.builtin.augment.reference import augmented
from harness.workloads.contract import LayerInputs, State
from harness.workloads.description import Tensors
from harness.workloads.job import PARITY_STEPS, Job
from harness.workloads.reference import Reference, in_precision

# Float32 knows a gradient to about 1e-7 of its tensor's largest, and Adam moves every weight about equally far
# however small its gradient. Below this share, the direction of that move is therefore partly rounding.
NOISE_SHARE = 1e-4
# A whole tensor is rounding noise, such as attention's key bias, when it is this far below the largest gradient.
ZERO_SHARE = 1e-9


@dataclass
class Expectation:
    stages: dict[str, Tensors]
    """The tensors of each stage, in the order in which the stages are judged."""
    left_out: dict[str, Tensors] = field(default_factory=dict)
    """Masks of the elements that rounding decides, by stage and tensor."""
    near_ties: int = 0
    layer_inputs: LayerInputs = field(default_factory=list)


def planned_batches(job: Job, steps: int = PARITY_STEPS) -> Iterator[Batch]:
    draws = job.draws()
    planned = (indices for block in job.plan.blocks() for indices in block.indices)
    for step, indices in enumerate(itertools.islice(planned, steps)):
        batch = job.windows.take(indices)
        if job.augmentation and draws:
            batch["x"] = augmented(job.augmentation, batch["x"], draws.uniform[step], draws.normal[step])
        yield batch


def expect_batches(job: Job) -> Expectation:
    return Expectation({"batches": {f"batch {step}": batch["x"] for step, batch in enumerate(planned_batches(job))}})


@np.errstate(all="ignore")
def expect_training(job: Job, reference: Reference, initial: Tensors, dtype: type = np.float64) -> Expectation:
    settings, weights = job.settings, in_precision(initial, dtype)
    first = in_precision(first_batch(job), dtype)
    inference = reference.run(settings, weights, first, training=False)
    traced = {name: value[:2] for name, value in first.items()} | {"x": job.model.traced_input(first["x"])}
    expected = Expectation(
        {"outputs": {"outputs": inference.outputs}},
        {"outputs": {} if inference.undecided is None else {"outputs": inference.undecided}, "weights": {}},
        layer_inputs=reference.run(settings, weights, traced, training=False, trace=True).layer_inputs,
    )
    state, losses = State(weights), []
    for batch in planned_batches(job):
        done = reference.run(settings, state.weights, in_precision(batch, dtype), training=True)
        state = adam_step(replace(state, weights=state.weights | done.statistics), done.gradients, settings)
        losses.append(done.loss)
        expected.near_ties += done.near_ties
        vanishing = _vanishing(done.gradients)
        if state.step == 1:
            expected.stages["gradients"] = done.gradients
            expected.left_out["gradients"] = {name: np.ones(done.gradients[name].shape, bool) for name in vanishing}
        for name, second in state.second_moment.items():
            noise = (second < NOISE_SHARE**2 * second.max()) | (name in vanishing)
            expected.left_out["weights"][name] = noise | expected.left_out["weights"].get(name, False)
    expected.stages["optimiser"] = expect_optimiser(job, dtype)
    expected.stages |= {"weights": state.weights, "losses": {"losses": np.array(losses)}}
    return expected


def expect_optimiser(job: Job, dtype: type = np.float64, early_epsilon: bool = False) -> Tensors:
    shapes = job.model.trained_shapes(job.settings)
    state = State({name: np.zeros(shape, dtype) for name, shape in shapes.items()})
    for step in range(OPTIMISER_STEPS):
        state = adam_step(state, in_precision(shared_gradients(job, step), dtype), job.settings, early_epsilon)
    return state.weights


def _vanishing(gradients: Tensors) -> list[str]:
    sizes = {name: np.abs(gradient).max() for name, gradient in gradients.items()}
    return [name for name, size in sizes.items() if size <= ZERO_SHARE * max(sizes.values())]
