"""Judging what a file gives for the cases by what the source gives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from harness.errors import listed
from harness.model.cases import EXAMPLE, REPEATED, Case, CaseSet, Difficulty, standardised_pair
from harness.numerics import (
    PORT_TOLERANCE,
    QUANTISED_LIMIT,
    largest_value,
    relative_error,
    rms_error,
)
from harness.workloads.signatures import Tensors

# A few trials only sample the rounding, and a runtime's sums and functions round in more steps than the trials do.
_ROUNDING_MARGIN = 8
_CHAOTIC = (
    " The source's own loop amplifies rounding past that limit too, as untrained feedback often does. Port trained "
    "weights, or give a shorter example."
)


@dataclass(frozen=True)
class Refusal:
    """A file has raised an error, or crashed."""

    reason: str


Answers = Mapping[str, Tensors | Refusal]
"""By the title of their case."""


@dataclass(frozen=True)
class Judgement:
    error: float
    failures: dict[str, str] = field(default_factory=dict)
    """By the title of its case: what is wrong."""

    @property
    def problem(self) -> str | None:
        return next(iter(self.failures.values()), None)


def judge(cases: CaseSet, answers: Answers) -> Judgement:
    """Return all failures, and the largest error in a case that is ordinary or that has failed."""
    scales = {name: cases.scale(name) for name in cases.example.outputs}
    worst, failures = 0.0, {}
    for title, answer in answers.items():
        case = cases.cases[title]
        if isinstance(answer, Refusal):
            if not cases.may_refuse(case):
                failures[title] = f"It does not run on {title}. {answer.reason}"
            continue
        for name, found in answer.items():
            error = _error(cases, case, name, found, scales[name])
            if error > cases.tolerance or not case.is_hard:
                worst = max(worst, error)
            if error > cases.tolerance:
                how = _difference(found, case.outputs[name], error, cases.tolerance)
                cure = _cure(case) if cases.possible_guards else ""
                if _amplified_rounding(case, name, scales[name]) > cases.tolerance:
                    cure = _CHAOTIC
                failures.setdefault(title, f"On {title}, {name} {how}.{cure}")
    # A failure that no guard can keep out is the one to tell the user about.
    return Judgement(worst, dict(sorted(failures.items(), key=lambda item: _has_guard(cases, cases.cases[item[0]]))))


def _error(cases: CaseSet, case: Case, name: str, found: np.ndarray, scale: float) -> float:
    expected = case.outputs[name]
    if found.shape != expected.shape:
        return math.inf
    rounding = case.rounding.get(name, np.zeros(expected.shape))
    if name in cases.scaling:
        found, expected = standardised_pair(found, expected, cases.scaling[name])
        rounding = rounding / cases.scaling[name].scale
    if not case.is_hard:
        return relative_error(found, expected, case.left_out, scale)
    if expected.dtype.kind != "f":  # where rounding settles one tie, it may settle the others too
        return 0.0 if rounding.any() else relative_error(found, expected, case.left_out)
    # Where the source has no answer, a number is held against a file only if a guard can keep that input out.
    must_be_nan = case.difficulty is Difficulty.NOT_FINITE and _has_guard(cases, case)
    is_judged = (np.isfinite(expected) & np.isfinite(rounding)) | (np.isfinite(found) & must_be_nan)
    scale = max(scale, largest_value(expected))
    error = relative_error(np.where(is_judged, found, 0), np.where(is_judged, expected, 0), case.left_out, scale)
    return max(0.0, error - _ROUNDING_MARGIN * largest_value(rounding) / scale)


def _amplified_rounding(case: Case, name: str, scale: float) -> float:
    """Return how far the source itself has moved on an ordinary input, if measured. That excuses no error."""
    if case.is_hard or name not in case.rounding:
        return 0.0
    return largest_value(case.rounding[name]) / scale


def _has_guard(cases: CaseSet, case: Case) -> bool:
    return any(guard.refuses(case.inputs) for guard in (*cases.guards, *cases.possible_guards))


def _difference(found: np.ndarray, expected: np.ndarray, error: float, tolerance: float) -> str:
    if found.shape != expected.shape:
        return f"has the shape {found.shape}, not {expected.shape}"
    if math.isinf(error):
        return "differs from the source in where it is NaN or infinite"
    return f"differs from the source by {error:.2g} (the limit is {tolerance:g})"


def _cure(case: Case) -> str:
    """Return advice for a failure at another size. The example's own sizes come first, so those have passed."""
    if not case.changed:
        return ""
    return f" If the model branches on the size of {listed(case.changed)}, remove the branch, or do not free that axis."


def judge_quantised(cases: CaseSet, answers: Answers, measured_error: float | None) -> Judgement:
    """Return the worst output's root mean square error: that which was measured on data, or else that of the cases.

    Hard cases are there only to find crashes and new NaNs, since int8 rightly saturates outside its calibration.
    """
    if failures := _unsound(cases, answers):
        return Judgement(math.inf, failures)
    found = {title: answer for title, answer in answers.items() if not isinstance(answer, Refusal)}
    ordinary = [title for title in found if not cases.cases[title].is_hard]
    measured = [title for title in ordinary if cases.cases[title].is_users] or ordinary
    worst = 0.0
    for name in found[EXAMPLE]:
        if relative_error(found[REPEATED][name], found[EXAMPLE][name]) > PORT_TOLERANCE:
            problem = "Once quantised, it gives other outputs for the same input on a later call."
            return Judgement(math.inf, {REPEATED: problem})
        if cases.example.outputs[name].dtype.kind == "f":
            ours = _joined(cases, name, [found[title] for title in measured])
            theirs = _joined(cases, name, [cases.cases[title].outputs for title in measured])
            worst = max(worst, rms_error(ours, theirs))
    worst = worst if measured_error is None else measured_error
    if worst > QUANTISED_LIMIT:
        problem = f"Quantising changes its output by {worst:.0%}. Pass --max-error, or choose a gentler --quantize."
        return Judgement(worst, {EXAMPLE: problem})
    return Judgement(worst)


def _unsound(cases: CaseSet, answers: Answers) -> dict[str, str]:
    """Return the cases on which a quantised file raises an error, or gives another shape or a new NaN or infinity."""
    failures = {}
    for title, answer in answers.items():
        case = cases.cases[title]
        if isinstance(answer, Refusal):
            if not cases.may_refuse(case):
                failures[title] = f"Once quantised, it does not run on {title}. {answer.reason}"
        elif not all(_is_sound(found, case.outputs[name]) for name, found in answer.items()):
            failures[title] = f"Once quantised, its outputs on {title} have the wrong shape or are not finite."
    return failures


def _is_sound(found: np.ndarray, expected: np.ndarray) -> bool:
    return found.shape == expected.shape and bool(np.isfinite(found[np.isfinite(expected)]).all())


def _joined(cases: CaseSet, name: str, outputs: list[Tensors]) -> np.ndarray:
    return np.concatenate([cases.standardised(name, each[name]).ravel() for each in outputs])
