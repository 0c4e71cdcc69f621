"""Advice on which arm to use: in the long run, or for a job of a given number of steps."""

import math
from typing import NamedTuple

from harness.results.phrases import counted, long_duration, roughly, significant
from harness.results.records import ArmResult, Interval, Result
from harness.results.statistics import interval, paired_ratios
from harness.results.statuses import Role, VerdictStatus
from harness.workloads.arms import FRAMEWORKS

# A start-up is measured only once, so it is taken to be known within this factor.
_STARTUP_UNCERTAINTY = 1.25
_DECIDING_NOTHING = (Role.CEILING, Role.QUANTISED)
_NAMES = FRAMEWORKS | {"tflite": "TFLite", "onnx": "ONNX Runtime"}


class BreakEven(NamedTuple):
    """The length of job from which the fastest arm finishes first."""

    steps: int
    early_leader: ArmResult
    """The arm that finishes first in shorter jobs."""


def candidates(result: Result) -> list[ArmResult]:
    """Return the arms that may be recommended: those that were timed on the same work, except a ceiling."""
    return [
        arm
        for arm in result.arms
        if arm.measured and arm.startup_s and arm.same_work and arm.role not in _DECIDING_NOTHING
    ]


def total_s(arm: ArmResult, steps: float) -> float:
    """Return how long the arm takes for so many steps, from the start of a process with empty caches."""
    assert arm.startup_s is not None
    return arm.startup_s + (steps - 1) * _step_s(arm)


def break_even(result: Result) -> BreakEven | None:
    """Return from how many steps the fastest arm leads all that are measurably slower, or None if it always does."""
    fastest = next((arm for arm in candidates(result) if arm.id == result.deciding_verdict.faster), None)
    if fastest is None:
        return None
    crossings = []
    for arm in _starting_sooner(result, fastest):
        gain_per_step = _step_s(arm) - _step_s(fastest)
        if gain_per_step > 0 and _lowest_ratio(arm, fastest) > 1:
            head_start = total_s(fastest, 1) - total_s(arm, 1)
            crossings.append(BreakEven(1 + math.ceil(head_start / gain_per_step), arm))
    return max(crossings, key=lambda crossing: crossing.steps, default=None)


def recommendation(result: Result, steps: int | None = None) -> str:
    """Return the advice in words: for a job of `steps` steps with its start-up, or else for the long run."""
    if result.parity.differences and result.same_work:
        return f"No recommendation, since A and B are not the same work. {' '.join(result.parity.differences)}"
    verdict = result.deciding_verdict
    arms = {arm.id: arm for arm in candidates(result)}
    if verdict.ratio is None or verdict.faster not in arms or verdict.slower not in arms:
        return verdict.summary.replace("No verdict", "No recommendation")
    if verdict.other_cores is not None:
        return "No recommendation: other programs were using the cores. Run it again on a quiet machine."
    if steps:
        advice = _advice_for_a_job(list(arms.values()), steps, verdict.status, result.step_word)
    else:
        advice = _advice_for_the_long_run(result, arms[verdict.faster], arms[verdict.slower], verdict.ratio)
    if verdict.one_framework:
        advice += " Only one framework's arms ran."
    if result.caveat is None and result.is_user_model:
        return f"{advice} The Keras twin was generated from your torch model."
    return f"{advice} {result.caveat}" if result.caveat and result.is_user_model else advice


def _advice_for_the_long_run(result: Result, faster: ArmResult, slower: ArmResult, ratio: Interval) -> str:
    status = result.deciding_verdict.status
    if status == VerdictStatus.INCONCLUSIVE:
        return (
            f"{_named(faster)} looks {significant(ratio.median)} times as fast as {_named(slower)}, "
            "but too few rounds ran to recommend it."
        )
    if status == VerdictStatus.NO_DIFFERENCE:
        return f"Choose on other grounds than speed: {_named(faster)} and {_named(slower)} do not differ measurably."
    return (
        f"Use {_contender_name(faster)}: {faster.id} is {significant(ratio.median)} times as fast as "
        f"{slower.id} ({significant(ratio.low)} to {significant(ratio.high)}){_startup_clause(result, faster)}."
    )


def _startup_clause(result: Result, fastest: ArmResult) -> str:
    """Return a clause that names an arm which is the better choice for short jobs, or "" if there is none."""
    for arm in _starting_sooner(result, fastest):
        if _lowest_ratio(arm, fastest) <= 1:
            return f"; {arm.id} is as fast within the noise, and starts sooner"
    if crossing := break_even(result):
        steps, leader = crossing
        return f", though {leader.id} finishes first in jobs of under about {roughly(steps)} {result.step_word}s"
    return ""


def _advice_for_a_job(arms: list[ArmResult], steps: int, status: VerdictStatus, step_word: str) -> str:
    best, *others = sorted(arms, key=lambda arm: total_s(arm, steps))
    rival = next((arm for arm in others if arm.contender != best.contender), others[0])
    opening = f"For {counted(steps, step_word)}"
    best_time = long_duration(total_s(best, steps))
    rival_time = long_duration(total_s(rival, steps))
    if status == VerdictStatus.INCONCLUSIVE:
        return (
            f"{opening}, {_named(best)} looks quickest, at {best_time} against {rival_time} for {_named(rival)}, "
            "but too few rounds ran to recommend it."
        )
    # The rival gets the benefit of every doubt, about its start-up and about its steps.
    shortest_startup_s = total_s(rival, 1) / _STARTUP_UNCERTAINTY
    shortest_steps_s = (steps - 1) * _step_s(best) * _lowest_ratio(rival, best)
    if shortest_startup_s + shortest_steps_s <= total_s(best, steps):
        return (
            f"{opening}, it is too close to call: {_named(best)} takes about {best_time} with its start-up, "
            f"and {_named(rival)} {rival_time}."
        )
    return (
        f"{opening}, use {_named(best)}: it takes about {best_time} with its start-up, "
        f"against {rival_time} for {_named(rival)}."
    )


def _starting_sooner(result: Result, other: ArmResult) -> list[ArmResult]:
    """Return the candidates that finish their first step before `other` does.

    The arm that it was tuned from is left out: their starts differ by little but noise.
    """
    return [arm for arm in candidates(result) if total_s(arm, 1) < total_s(other, 1) and arm.id != other.tuned_from]


def _lowest_ratio(slower: ArmResult, faster: ArmResult) -> float:
    """Return the low end of the interval for the ratio of two arms' step times, or 0 if there is no interval."""
    ratios = paired_ratios(slower, faster)
    return interval(ratios).low if len(ratios) > 1 else 0.0


def _step_s(arm: ArmResult) -> float:
    assert arm.step_s is not None
    return arm.step_s.median


def _named(arm: ArmResult) -> str:
    return f"{_contender_name(arm)} ({arm.id})"


def _contender_name(arm: ArmResult) -> str:
    framework = _NAMES.get(arm.framework, arm.framework)
    return f"{arm.side} in {framework}" if arm.side else framework
