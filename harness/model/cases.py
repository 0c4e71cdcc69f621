"""Cases: test inputs with the outputs that the source gives for them, and judging a file's outputs by those."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.data.scaling import Scaling
from harness.errors import listed
from harness.numerics import PORT_TOLERANCE, QUANTISED_LIMIT, largest_value, relative_error, rms_error
from harness.workloads.signatures import Tensors

EXAMPLE = "the example"
REPEATED = "the example again"

Outputs = dict[str, Tensors]
"""By the title of their case."""


@dataclass(frozen=True)
class Case:
    inputs: Tensors
    outputs: Tensors
    changed: tuple[str, ...] = ()
    """The axes whose size is not the example's."""
    is_users: bool = False
    """Whether its inputs are the user's data."""
    left_out: np.ndarray | None = None
    """A mask, over the leading axes of each output, of what is not judged."""


@dataclass(frozen=True)
class Judgement:
    error: float
    problem: str | None = None


@dataclass(frozen=True)
class CaseSet:
    cases: dict[str, Case]
    """By title, in the order in which they are run. `EXAMPLE` is the first."""
    tolerance: float
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    """Outputs that have one are judged in standardised units, so that a large channel cannot hide the others."""

    @property
    def example(self) -> Case:
        return self.cases[EXAMPLE]

    def with_cases(self, cases: dict[str, Case]) -> "CaseSet":
        return dataclasses.replace(self, cases=cases)

    def within(self, free: Collection[str]) -> "CaseSet":
        """Return the cases that a file with these free axes must take."""
        return self.with_cases({title: case for title, case in self.cases.items() if set(case.changed) <= set(free)})

    def scale(self, name: str) -> float:
        """Return an output's largest value in any case. Each has its own, so that a large one cannot hide the rest."""
        return max(largest_value(self._standardised(name, case.outputs[name])) for case in self.cases.values()) or 1.0

    def judge(self, found: Outputs) -> Judgement:
        """Return the largest error of these outputs, and the first that is too large."""
        scales = {name: self.scale(name) for name in found[EXAMPLE]}
        worst, problem = 0.0, None
        for title, case in self.cases.items():
            for name, scale in scales.items():
                output, expected = found[title][name], case.outputs[name]
                if output.shape != expected.shape:
                    wrong = f"On {title}, {name} has the shape {output.shape}, not {expected.shape}."
                    return Judgement(math.inf, wrong + _cure(case))
                if name in self.scaling:
                    output, expected = standardised_pair(output, expected, self.scaling[name])
                error = relative_error(output, expected, case.left_out, scale)
                worst = max(worst, error)
                if problem is None and error > self.tolerance:
                    size = f"by {error:.2g} (the limit is {self.tolerance:g})"
                    problem = f"On {title}, {name} differs from the source {size}.{_cure(case)}"
        return Judgement(worst, problem)

    def judge_quantised(self, found: Outputs) -> Judgement:
        """Return the worst output's root mean square error.

        It is measured on the user's data if there is any, since int8 rightly saturates outside its calibration.
        """
        measured = [title for title, case in self.cases.items() if case.is_users] or list(self.cases)
        worst = 0.0
        for name in found[EXAMPLE]:
            if not all(_is_sound(found[title][name], case.outputs[name]) for title, case in self.cases.items()):
                return Judgement(math.inf, "Once quantised, its outputs have the wrong shape or are not finite.")
            if relative_error(found[REPEATED][name], found[EXAMPLE][name]) > PORT_TOLERANCE:
                return Judgement(math.inf, "Once quantised, it gives other outputs for the same input on a later call.")
            if self.example.outputs[name].dtype.kind == "f":
                ours = self._joined(name, [found[title] for title in measured])
                theirs = self._joined(name, [self.cases[title].outputs for title in measured])
                worst = max(worst, rms_error(ours, theirs))
        if worst > QUANTISED_LIMIT:
            problem = f"Quantising changes its output by {worst:.0%}. Choose a gentler --quantize, or none."
            return Judgement(worst, problem)
        return Judgement(worst)

    def _standardised(self, name: str, values: np.ndarray) -> np.ndarray:
        return self.scaling[name].apply(values.astype(np.float64)) if name in self.scaling else values

    def _joined(self, name: str, outputs: list[Tensors]) -> np.ndarray:
        return np.concatenate([self._standardised(name, each[name]).ravel() for each in outputs])


def standardised_pair(found: np.ndarray, expected: np.ndarray, scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Return both in standardised units, less the raw float32's last two bits, which a large offset makes coarse."""
    rounding = 2 * np.spacing(np.abs(expected))
    nearer = found + np.clip(expected - found.astype(np.float64), -rounding, rounding)
    return scaling.apply(nearer), scaling.apply(expected.astype(np.float64))


def _is_sound(found: np.ndarray, expected: np.ndarray) -> bool:
    return found.shape == expected.shape and bool(np.isfinite(found[np.isfinite(expected)]).all())


def _cure(case: Case) -> str:
    """Return advice for a failure at another size. The example's own sizes come first, so those have passed."""
    if not case.changed:
        return ""
    return f" If the model branches on the size of {listed(case.changed)}, remove the branch, or do not free that axis."
