"""What an arm must compute, according to the reference."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from harness.data.windows import Batch
from harness.measure.observation import OPTIMISER_STEPS, Stage, scheduled_steps, shared_gradients
from harness.measure.reference_optimiser import ReferenceOptimiser
from harness.workloads.builtin.augment.reference import augmented
from harness.workloads.contract import Trace
from harness.workloads.description import Tensors
from harness.workloads.job import PARITY_STEPS, Job
from harness.workloads.optimiser import Algorithm, at_steps
from harness.workloads.recorded_job import RecordedJob
from harness.workloads.reference import Reference, in_precision
from harness.workloads.update_rules import clipped

# Float32 knows a gradient to about 1e-7 of its tensor's largest, and Adam moves every weight about equally far
# however small its gradient. Below this share, the direction of that move is therefore partly rounding.
NOISE_SHARE = 1e-4
# A whole tensor is rounding noise, such as attention's key bias, when it is this far below the largest gradient.
ZERO_SHARE = 1e-9
_MOVING_MEANS = ("moving_mean", "running_mean")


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
    for step, batch in enumerate(job.first_batches(PARITY_STEPS)):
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
    weights = in_precision(initial, dtype)
    inference = reference.run(settings, weights, in_precision(job.first_batch(), dtype), training=False)
    expected = Expectation({Stage.OUTPUTS: {"outputs": inference.outputs}})
    if inference.undecided is not None:
        expected.left_out[Stage.OUTPUTS] = {"outputs": inference.undecided}
    noisy_weights = expected.left_out[Stage.WEIGHTS] = {}
    optimiser = ReferenceOptimiser(job.optimiser)
    losses = []
    for batch in planned_batches(job):
        done = reference.run(settings, weights, in_precision(batch, dtype), training=True)
        weights = optimiser.step(weights | done.statistics, done.gradients)
        losses.append(done.loss)
        expected.near_ties += done.near_ties
        vanishing = {name: np.ones(done.gradients[name].shape, bool) for name in _vanishing(done.gradients)}
        if optimiser.steps == 1:
            expected.stages[Stage.GRADIENTS] = _as_observed(job, done.gradients)
            expected.left_out[Stage.GRADIENTS] = vanishing
        for name, noise in (_steered_by_rounding(optimiser) | vanishing).items():
            noisy_weights[name] = noise | noisy_weights.get(name, False)
    unjudged = [*job.model.unjudged_weights, *_means_behind(expected.left_out[Stage.GRADIENTS], initial, job)]
    noisy_weights |= {name: np.ones(initial[name].shape, bool) for name in unjudged}
    expected.stages[Stage.OPTIMISER] = expect_optimiser(job, dtype)
    if steps := scheduled_steps(job):
        groups = job.optimiser.groups_by_weight()
        expected.stages[Stage.SCHEDULE] = {
            name: at_steps(group.rates, np.array(steps)) for name, group in groups.items()
        }
    expected.stages[Stage.WEIGHTS] = weights
    expected.stages[Stage.LOSSES] = {"losses": np.array(losses)}
    return expected


def _as_observed(job: Job, gradients: Tensors) -> Tensors:
    """A user's job keeps its gradients before they are clipped. A workload's are read from Adam's first moment."""
    return gradients if isinstance(job, RecordedJob) else clipped(np, job.optimiser, gradients)


def _steered_by_rounding(optimiser: ReferenceOptimiser) -> Tensors:
    """Mask the weights whose gradients are so small that an optimiser which divides by their size follows rounding."""
    squares = {name: memory["square"] for name, memory in optimiser.memories.items() if "square" in memory}
    return {name: square < NOISE_SHARE**2 * square.max() for name, square in squares.items()}


def _means_behind(vanishing: Tensors, initial: Tensors, job: Job) -> list[str]:
    """Return the moving means that may follow a bias without a true gradient, which Adam moves by its rounding."""
    if job.optimiser.algorithm is Algorithm.SGD or not job.model.has_loss_inside:
        return []
    shapes = {mask.shape for mask in vanishing.values()}
    return [name for name, x in initial.items() if name.endswith(_MOVING_MEANS) and x.shape in shapes]


@np.errstate(all="ignore")
def expect_trace(job: Job, reference: Reference, initial: Tensors) -> Trace:
    batch = in_precision(job.model.traced_batch(job.first_batch()), np.float64)
    return reference.run(job.settings, in_precision(initial, np.float64), batch, training=False, trace=True).trace


def expect_optimiser(job: Job, dtype: type = np.float64, early_epsilon: bool = False) -> Tensors:
    """Return the weights that the optimiser makes of zeros and the shared gradients.

    `early_epsilon` takes Keras's formulas, so that an arm which wrongly has them can be recognised.
    """
    optimiser = ReferenceOptimiser(replace(job.optimiser, convention="tf") if early_epsilon else job.optimiser)
    weights: Tensors = {name: np.zeros(shape, dtype) for name, shape in job.model.trained_shapes(job.settings).items()}
    for step in range(OPTIMISER_STEPS):
        weights = optimiser.step(weights, in_precision(shared_gradients(job, step), dtype))
    return weights


def _vanishing(gradients: Tensors) -> list[str]:
    sizes = {name: np.abs(gradient).max() for name, gradient in gradients.items()}
    return [name for name, size in sizes.items() if size <= ZERO_SHARE * max(sizes.values())]
