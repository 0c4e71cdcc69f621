"""The parity gate: an arm is timed only if it computes what the float64 reference does."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.measure.expectation import Expectation, expect_batches, expect_optimiser, expect_training
from harness.measure.observation import first_batch
from harness.numerics import first_differing_layer, relative_error
from harness.results.records import ArmParity
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import PARITY_STEPS, Job
from harness.workloads.precision import TOLERANCES
from harness.workloads.reference import Reference, reference_for

AUGMENTED_TOLERANCE = 1e-6
SMALLER_CASES = 4
ADAM_ADJUSTMENT = "Keras's Adam has its epsilon scaled by sqrt(1 - beta2^t) at each step, which makes it torch's."

_STAGES = {
    "outputs": "the model's outputs",
    "gradients": "the gradient of {}",
    "optimiser": "Adam's update of {} on shared gradients",
    "weights": f"{{}} after {PARITY_STEPS} steps",
    "losses": f"the losses of the first {PARITY_STEPS} steps",
    "batches": "{}",
}


@dataclass(frozen=True)
class Observation:
    """What `observing.observe` wrote and answered."""

    tensors: Tensors
    facts: dict[str, Any]

    def stage(self, stage: str) -> Tensors:
        if stage == "losses":
            return {"losses": np.array(self.facts["losses"])}
        return {name.partition("/")[2]: value for name, value in self.tensors.items() if name.startswith(f"{stage}/")}


Observer = Callable[[Job], Observation]


def parity_job(job: Job) -> Job:
    """The job itself, except for the randomness that two frameworks cannot share."""
    changes = job.workload.parity_changes if isinstance(job.workload, TrainableWorkload) else {}
    return dataclasses.replace(job.with_settings(**changes), shared_draws=job.augmentation is not None)


def initial_weights(job: Job) -> Tensors:
    return (
        job.model.initial_weights(job.settings, first_batch(job)) if isinstance(job.workload, TrainableWorkload) else {}
    )


class Gate:
    """Judges any number of arms on one job. The reference is computed once."""

    def __init__(
        self, job: Job, weights: Tensors, precision: str = "float32", reference: Reference | None = None
    ) -> None:
        self.job, self.weights, self.precision, self.reference = job, weights, precision, reference
        self.trains = isinstance(job.workload, TrainableWorkload)
        self.tolerance = TOLERANCES[precision] if self.trains else AUGMENTED_TOLERANCE if job.augmentation else 0.0

    def _limit(self, stage: str) -> float:
        return TOLERANCES["float32"] if stage == "optimiser" else self.tolerance

    def _expect_training(self, dtype: type) -> Expectation:
        return expect_training(self.job, self.reference or reference_for(self.job.workload), self.weights, dtype)

    def check(self, observer: Observer) -> ArmParity:
        """A difference is excused only if the case is ill-conditioned, and only by a pass on a smaller one."""
        gate, outcome = self, self.judge(observer(self.job))
        first, excuse = outcome, None
        for _ in range(SMALLER_CASES):
            if outcome.passed or not (reason := gate.excuse(outcome)):
                break
            gate, excuse = gate.smaller, excuse or reason
            outcome = gate.judge(observer(gate.job))
        if not outcome.passed and gate.excuse(outcome):
            return dataclasses.replace(
                first, ill_conditioned=f"{excuse}, and no smaller case settled it. Try a lower learning_rate."
            )
        if excuse is None or not outcome.passed:
            return outcome
        before, after = vars(self.job.settings), vars(gate.job.settings)
        sizes = ", ".join(f"{name}={value:g}" for name, value in after.items() if value != before[name])
        return dataclasses.replace(outcome, ill_conditioned=f"{excuse}, so it was checked with {sizes}.")

    @cached_property
    def expected(self) -> Expectation:
        if not self.trains:
            return expect_batches(self.job)
        expected = self._expect_training(np.float64)
        if not np.isfinite(expected.stages["losses"]["losses"]).all():
            raise InputError(
                f"The loss is not finite within {PARITY_STEPS} steps, even in float64. "
                "Lower --set learning_rate, or choose bounded activations."
            )
        return expected

    @cached_property
    def smaller(self) -> "Gate":
        settings = self.job.model.smaller(self.job.settings)
        if self.expected.near_ties:  # fewer choices, and other ones
            settings = settings.changed(
                {
                    "batch_size": max(min(2, settings.batch_size), settings.batch_size // 4),
                    "seed": (settings.seed + 1) % 2**31,
                }
            )
        return Gate(dataclasses.replace(self.job, settings=settings), self.weights, self.precision, self.reference)

    def judge(self, observed: Observation) -> ArmParity:
        problem = self._wrong_count(observed)
        outcome = ArmParity(passed=problem is None, stage=problem and "counts", message=problem)
        for stage, tensors in self.expected.stages.items():
            errors = self._errors(stage, observed.stage(stage))
            outcome.errors[stage] = max(errors.values())
            outcome.left_out[stage] = sum(int(mask.sum()) for mask in self.expected.left_out.get(stage, {}).values())
            name = next((name for name in tensors if errors[name] > self._limit(stage)), None)
            if outcome.passed and name is not None:
                size = (
                    f"by {errors[name]:.2g} of {'its' if self.precision == 'float32' else 'the'} largest value"
                    if errors[name] < np.inf
                    else "in shape, or in where it is finite"
                )
                outcome.passed, outcome.stage, outcome.tensor = False, stage, name
                outcome.message = (
                    f"First difference from the float64 reference: {_STAGES[stage].format(name)}, {size} "
                    f"(the limit is {self._limit(stage):g}).{self._diagnosis(stage, name, observed)}"
                )
        return outcome

    def excuse(self, outcome: ArmParity) -> str | None:
        """Why rounding alone may explain this failure."""
        if outcome.stage not in ("outputs", "gradients", "weights", "losses"):
            return None
        # Outputs that a near-tie decides have been left out already.
        if self.expected.near_ties and outcome.stage != "outputs":
            return f"{self.expected.near_ties:,} ReLUs, maxima or codebook choices are near-ties that float32 may flip"
        error = max(self._errors(outcome.stage, self._in_float32.stages[outcome.stage]).values())
        if error > self.tolerance / 10:
            return f"The reference's own float32 differs from its float64 by {error:.2g}"
        return None

    @cached_property
    def _in_float32(self) -> Expectation:
        return self._expect_training(np.float32)

    def _errors(self, stage: str, found: Tensors) -> dict[str, float]:
        masks, expected = self.expected.left_out.get(stage, {}), self.expected.stages[stage]
        # In a lower precision, rounding in the large tensors swamps the small ones, so all share one scale.
        shared = self.precision != "float32" and stage in ("gradients", "weights")
        scale = max(float(np.abs(value).max()) for value in expected.values()) if shared else None
        return {
            name: relative_error(found.get(name), value, masks.get(name), scale) for name, value in expected.items()
        }

    def _wrong_count(self, observed: Observation) -> str | None:
        if not self.trains:
            epochs = [step // self.job.plan.steps for step in range(PARITY_STEPS)]
            return None if observed.facts["epochs"] == epochs else "Its batches carry the wrong epoch numbers."
        found, wanted = observed.facts["parameters"], self.job.model.parameter_count(self.job.settings)
        return None if found == wanted else f"It trains {found:,} parameters where the workload has {wanted:,}."

    def _diagnosis(self, stage: str, name: str, observed: Observation) -> str:
        if stage == "outputs":
            calls = sorted((int(key.partition("/")[0]), key) for key in observed.stage("layers"))
            found = [(key.partition("/")[2], observed.tensors[f"layers/{key}"]) for _, key in calls]
            layer = first_differing_layer(found, self.expected.layer_inputs, self.tolerance)
            return f" The first layer that differs is {layer}: check its weights and its activation." if layer else ""
        if stage == "optimiser" and name in observed.stage(stage):
            early = expect_optimiser(self.job, early_epsilon=True)[name]
            if relative_error(observed.stage(stage)[name], early) <= self._limit(stage):
                return " Its epsilon is added before the bias correction, as in Keras's stock Adam."
            return " Check the optimiser's epsilon, betas and learning rate."
        if self.trains and observed.facts["updates"] != PARITY_STEPS:
            return f" An update was skipped or repeated: it made {observed.facts['updates']} in {PARITY_STEPS} steps."
        if self.trains and np.array_equal(observed.tensors.get(f"weights/{name}", []), self.weights.get(name, 0)):
            return " Its update was skipped: it never changed."
        return ""
