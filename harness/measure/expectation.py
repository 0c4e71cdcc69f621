"""What an arm must compute, according to the reference."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from harness.data.windows import Batch
from harness.measure.adam import adam_step
from harness.measure.observation import OPTIMISER_STEPS, Stage, shared_gradients
from harness.workloads.builtin.augment.reference import augmented
from harness.workloads.contract import State, Trace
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
    stages: dict[Stage, Tensors]
    """In the order in which they are judged."""
    left_out: dict[Stage, Tensors] = field(default_factory=dict)
    """Masks of the elements that rounding decides."""
    near_ties: int = 0


def planned_batches(job: Job) -> Iterator[Batch]:
    """Yield the batches of parity's steps, augmented with the shared draws."""
    draws = job.draws()
    planned = itertools.chain.from_iterable(block.indices for block in job.plan.blocks())
    for step, indices in enumerate(itertools.islice(planned, PARITY_STEPS)):
        batch = job.training_set.take(indices)
        if job.augmentation and draws:
            batch["x"] = augmented(job.augmentation, batch["x"], draws.uniform[step], draws.normal[step])
        yield batch


def expect_batches(job: Job) -> Expectation:
    batches = {f"batch {step}": batch["x"] for step, batch in enumerate(planned_batches(job))}
    return Expectation({Stage.BATCHES: batches})


@np.errstate(all="ignore")
def expect_training(job: Job, reference: Reference, initial: Tensors, dtype: type) -> Expectation:
    """Train the reference for parity's steps, in this precision."""
    settings = job.settings
    state = State(in_precision(initial, dtype))
    inference = reference.run(settings, state.weights, in_precision(job.first_batch(), dtype), training=False)
    expected = Expectation({Stage.OUTPUTS: {"outputs": inference.outputs}})
    if inference.undecided is not None:
        expected.left_out[Stage.OUTPUTS] = {"outputs": inference.undecided}
    noisy_weights = expected.left_out[Stage.WEIGHTS] = {}
    losses = []
    for batch in planned_batches(job):
        done = reference.run(settings, state.weights, in_precision(batch, dtype), training=True)
        state = adam_step(replace(state, weights=state.weights | done.statistics), done.gradients, settings)
        losses.append(done.loss)
        expected.near_ties += done.near_ties
        vanishing = _vanishing(done.gradients)
        if state.step == 1:
            expected.stages[Stage.GRADIENTS] = done.gradients
            expected.left_out[Stage.GRADIENTS] = {name: np.ones(done.gradients[name].shape, bool) for name in vanishing}
        for name, second in state.second_moment.items():
            noise = (second < NOISE_SHARE**2 * second.max()) | (name in vanishing)
            noisy_weights[name] = noise | noisy_weights.get(name, False)
    noisy_weights |= {name: np.ones(initial[name].shape, bool) for name in job.model.unjudged_weights}
    expected.stages[Stage.OPTIMISER] = expect_optimiser(job, dtype)
    expected.stages[Stage.WEIGHTS] = state.weights
    expected.stages[Stage.LOSSES] = {"losses": np.array(losses)}
    return expected


@np.errstate(all="ignore")
def expect_trace(job: Job, reference: Reference, initial: Tensors) -> Trace:
    batch = in_precision(job.model.traced_batch(job.first_batch()), np.float64)
    return reference.run(job.settings, in_precision(initial, np.float64), batch, training=False, trace=True).trace


def expect_optimiser(job: Job, dtype: type = np.float64, early_epsilon: bool = False) -> Tensors:
    """Return the weights that Adam makes of zeros and the shared gradients."""
    shapes = job.model.trained_shapes(job.settings)
    state = State({name: np.zeros(shape, dtype) for name, shape in shapes.items()})
    for step in range(OPTIMISER_STEPS):
        state = adam_step(state, in_precision(shared_gradients(job, step), dtype), job.settings, early_epsilon)
    return state.weights


def _vanishing(gradients: Tensors) -> list[str]:
    sizes = {name: np.abs(gradient).max() for name, gradient in gradients.items()}
    return [name for name, size in sizes.items() if size <= ZERO_SHARE * max(sizes.values())]
