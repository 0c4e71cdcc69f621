"""The parity gate: an arm is timed only if it computes what the float64 reference does."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np

from harness.errors import InputError
from harness.measure.expectation import Expectation, expect_batches, expect_optimiser, expect_trace, expect_training
from harness.measure.observation import Observation, Stage
from harness.model.layer_trace import comparable_calls, first_wrong_layer
from harness.numerics import AUGMENTATION_TOLERANCE, PARITY_TOLERANCES, largest_value, relative_error
from harness.results.records import ArmParity
from harness.workloads.contract import Trace
from harness.workloads.description import Tensors
from harness.workloads.job import PARITY_STEPS, Job
from harness.workloads.reference import Reference

SMALLER_CASES = 4

_WHAT_DIFFERS = {
    Stage.OUTPUTS: "the model's outputs",
    Stage.GRADIENTS: "the gradient of {}",
    Stage.OPTIMISER: "the optimiser's update of {} on shared gradients",
    Stage.SCHEDULE: "the learning rates of {}",
    Stage.WEIGHTS: f"{{}} after {PARITY_STEPS} steps",
    Stage.LOSSES: f"the losses of the first {PARITY_STEPS} steps",
    Stage.BATCHES: "{}",
}
# The stages at which rounding can make a right arm fail.
_CONDITIONED = (Stage.OUTPUTS, Stage.GRADIENTS, Stage.WEIGHTS, Stage.LOSSES)


class Observer(Protocol):
    """Runs one arm on whichever job the gate asks for."""

    def observe(self, job: Job) -> Observation: ...

    def trace(self, job: Job) -> Trace: ...


def parity_tolerance(job: Job, precision: str) -> float:
    if job.trains:
        return PARITY_TOLERANCES[precision]
    return AUGMENTATION_TOLERANCE if job.augmentation else 0.0


def adjustments(job: Job, precision: str) -> list[str]:
    """Return, for the report, what is done to make the arms agree."""
    sentences = []
    if job.augmentation:
        sentences.append("Augmentation takes shared draws for parity, and each framework's own when timed.")
    if job.trains:
        sentences += ["All arms start from the same weights.", *job.model.optimiser_adjustments()]
        sentences += job.model.adjustments
        sentences += [f"Parity is checked with {name}={value}." for name, value in job.model.parity_changes.items()]
    if precision != "float32":
        sentences.append("Each arm passed in float32 first.")
    return sentences


class Gate:
    """Judges any number of arms on one job. The reference, which a job without a model lacks, is run once."""

    def __init__(self, job: Job, weights: Tensors, reference: Reference | None, precision: str = "float32") -> None:
        self.job = job
        self.weights = weights
        self.reference = reference
        self.precision = precision
        self.tolerance = parity_tolerance(job, precision)

    def check(self, observer: Observer) -> ArmParity:
        """Judge an arm. A difference is excused only if the case is ill-conditioned, and a smaller one passes."""
        gate = self
        first = outcome = self.judge(observer.observe(self.job))
        first_excuse = excuse = self._excuse(first)
        for _ in range(SMALLER_CASES):
            if excuse is None:
                break
            gate = gate._smaller
            outcome = gate.judge(observer.observe(gate.job))
            excuse = gate._excuse(outcome)
        if excuse is not None:
            before_any_update = first.stage in (Stage.OUTPUTS, Stage.GRADIENTS)
            cure = "shorter or smaller inputs" if before_any_update else "a lower learning_rate"
            first.ill_conditioned = f"{first_excuse}, and no smaller case settled it. Try {cure}."
            return self._with_wrong_layer(first, observer)
        if outcome.passed and first_excuse is not None:
            before, after = vars(self.job.settings), vars(gate.job.settings)
            sizes = ", ".join(f"{name}={value:g}" for name, value in after.items() if value != before[name])
            outcome.ill_conditioned = f"{first_excuse}, so it was checked with {sizes}."
        return gate._with_wrong_layer(outcome, observer)

    def judge(self, observed: Observation) -> ArmParity:
        """Compare every stage with the reference, and describe the first tensor that differs."""
        outcome = ArmParity(passed=True)
        if problem := self._wrong_count(observed):
            outcome = ArmParity(passed=False, stage=Stage.COUNTS, message=problem)
        for stage in self.expected.stages:
            errors = self._errors(stage, observed.stages.get(stage, {}))
            outcome.errors[stage] = max(errors.values())
            outcome.left_out[stage] = sum(int(mask.sum()) for mask in self.expected.left_out.get(stage, {}).values())
            wrong = [name for name, error in errors.items() if error > self._limit(stage)]
            if outcome.passed and wrong:
                outcome.passed = False
                outcome.stage = stage
                outcome.tensor = wrong[0]
                outcome.message = self._difference(stage, wrong[0], errors[wrong[0]])
                outcome.message += self._likely_cause(stage, wrong[0], observed)
        return outcome

    @cached_property
    def expected(self) -> Expectation:
        if self.reference is None:
            return expect_batches(self.job)
        expected = expect_training(self.job, self.reference, self.weights, np.float64)
        if not np.isfinite(expected.stages[Stage.LOSSES]["losses"]).all():
            raise InputError(
                f"The loss is not finite within {PARITY_STEPS} steps, even in float64. "
                "Lower --set learning_rate, or choose bounded activations."
            )
        return expected

    @cached_property
    def _expected_in_float32(self) -> Expectation:
        assert self.reference is not None
        return expect_training(self.job, self.reference, self.weights, np.float32)

    @cached_property
    def _smaller(self) -> "Gate":
        job = self.job.smaller(has_near_ties=bool(self.expected.near_ties))
        return Gate(job, self.weights, self.reference, self.precision)

    def _limit(self, stage: Stage) -> float:
        return PARITY_TOLERANCES["float32"] if stage in (Stage.OPTIMISER, Stage.SCHEDULE) else self.tolerance

    def _errors(self, stage: Stage, found: Tensors) -> dict[str, float]:
        expected, masks = self.expected.stages[stage], self.expected.left_out.get(stage, {})
        scale = None
        # In a lower precision, rounding in the large tensors swamps the small ones, so all share one scale.
        if self.precision != "float32" and stage in (Stage.GRADIENTS, Stage.WEIGHTS):
            scale = max(map(largest_value, expected.values()))
        return {name: relative_error(found.get(name), expected[name], masks.get(name), scale) for name in expected}

    def _excuse(self, outcome: ArmParity) -> str | None:
        """Return why rounding alone may explain this failure, or None if it is none or nothing does."""
        if outcome.stage is None or outcome.stage not in _CONDITIONED:
            return None
        stage = Stage(outcome.stage)
        # Outputs that a near-tie decides have been left out already.
        if self.expected.near_ties and stage is not Stage.OUTPUTS:
            return f"{self.expected.near_ties:,} ReLUs, maxima or codebook choices are near-ties that float32 may flip"
        if self.precision != "float32" and stage is Stage.WEIGHTS and self.job.model.has_loss_inside:
            return f"In {self.precision}, rounding decides how the smaller gradients move their weights"
        error = max(self._errors(stage, self._expected_in_float32.stages[stage]).values())
        if error > self.tolerance / 10:
            return f"The reference's own float32 differs from its float64 by {error:.2g}"
        return None

    def _wrong_count(self, observed: Observation) -> str | None:
        if not self.job.trains:
            epochs = [step // self.job.plan.steps for step in range(PARITY_STEPS)]
            return None if observed.epochs == epochs else "Its batches carry the wrong epoch numbers."
        wanted = self.job.model.parameter_count(self.job.settings)
        if observed.parameters == wanted:
            return None
        return f"It trains {observed.parameters:,} parameters where the workload has {wanted:,}."

    def _difference(self, stage: Stage, name: str, error: float) -> str:
        size = "in shape, or in where it is finite"
        if error < math.inf:
            size = f"by {error:.2g} of {'its' if self.precision == 'float32' else 'the'} largest value"
        what = _WHAT_DIFFERS[stage].format(name)
        return f"First difference from the float64 reference: {what}, {size} (the limit is {self._limit(stage):g})."

    def _likely_cause(self, stage: Stage, name: str, observed: Observation) -> str:
        if stage in (Stage.OUTPUTS, Stage.SCHEDULE, Stage.BATCHES):
            return ""
        if stage is Stage.OPTIMISER and name in observed.stages[stage]:
            stock_keras = expect_optimiser(self.job, early_epsilon=True)[name]
            if relative_error(observed.stages[stage][name], stock_keras) <= self._limit(stage):
                return " Its epsilon is added before the bias correction, as in Keras's stock Adam."
            return " Check the optimiser's epsilon, betas and learning rate."
        if observed.updates != PARITY_STEPS:
            return f" An update was skipped or repeated: it made {observed.updates} in {PARITY_STEPS} steps."
        if name in self.weights and np.array_equal(observed.stages[Stage.WEIGHTS].get(name, []), self.weights[name]):
            return " Its update was skipped: it never changed."
        return ""

    def _with_wrong_layer(self, outcome: ArmParity, observer: Observer) -> ArmParity:
        """If the outputs differ, add the first layer that does to the message."""
        if outcome.stage != Stage.OUTPUTS or self.reference is None:
            return outcome
        expected = expect_trace(self.job, self.reference, self.weights)
        found = comparable_calls(observer.trace(self.job), expected)
        if layer := first_wrong_layer(found, expected, self.tolerance):
            advice = f"The first layer that differs is {layer}: check its weights and its activation."
            outcome.message = f"{outcome.message} {advice}"
        return outcome
