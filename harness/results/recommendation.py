"""Which arm to use: in the long run, or for a job of a given length."""

import math

from harness.results.phrases import long_duration, roughly, significant
from harness.results.records import ArmResult, Result
from harness.results.statistics import interval
from harness.workloads.arms import FRAMEWORKS

# A start is measured once, so it is taken to be known within this factor.
_START_DOUBT = 1.25


def candidates(result: Result) -> list[ArmResult]:
    """The arms that a verdict may name."""
    timed = (arm for arm in result.arms if arm.step_s and arm.startup_s and arm.status in ("ok", "interrupted"))
    return [arm for arm in timed if arm.same_work and arm.role != "ceiling"]


def total_s(arm: ArmResult, steps: float) -> float:
    """From the start of a process with empty caches."""
    assert arm.startup_s is not None and arm.step_s is not None
    return arm.startup_s + (steps - 1) * arm.step_s.median


def _least_ratio(slower: ArmResult, faster: ArmResult) -> float:
    """The low end of their step times' ratio, round by round."""
    rounds = {sample.round: sample.step_s for sample in faster.samples}
    ratios = [sample.step_s / rounds[sample.round] for sample in slower.samples if sample.round in rounds]
    return interval(ratios).low if len(ratios) > 1 else 0.0


def _earlier(result: Result) -> list[tuple[ArmResult, ArmResult]]:
    """Each arm that starts sooner than the verdict's faster one, with that one."""
    arms = candidates(result)
    bests = [arm for arm in arms if arm.id == result.verdicts["tuned"].faster]
    return [(arm, best) for best in bests for arm in arms if total_s(arm, 1) < total_s(best, 1)]


def break_even(result: Result) -> tuple[int, ArmResult] | None:
    """From how many steps the fastest arm is ahead of all that are measurably slower, and which leads until then."""
    crossings = []
    for arm, best in _earlier(result):
        gain = total_s(arm, 2) - total_s(arm, 1) - (total_s(best, 2) - total_s(best, 1))
        if gain > 0 and _least_ratio(arm, best) > 1:
            crossings.append((1 + math.ceil((total_s(best, 1) - total_s(arm, 1)) / gain), arm))
    return max(crossings, key=lambda crossing: crossing[0], default=None)


def recommendation(result: Result, steps: int | None = None) -> str:
    verdict, arms = result.verdicts["tuned"], {arm.id: arm for arm in candidates(result)}
    if verdict.ratio is None or verdict.faster not in arms or verdict.slower not in arms:
        return verdict.summary.replace("No verdict", "No recommendation")
    scope = " Only one framework's arms ran." * verdict.one_framework
    scope += " The Keras twin was generated from your torch model." * ("factory" in result.workload)
    if steps:
        return _for_a_job(list(arms.values()), steps, verdict.status != "inconclusive") + scope
    faster, slower, ratio = arms[str(verdict.faster)], arms[str(verdict.slower)], verdict.ratio
    if verdict.status == "inconclusive":
        return (
            f"{_named(faster)} looks {significant(ratio.median)} times as fast as {_named(slower)}, "
            f"but too few rounds ran to recommend it.{scope}"
        )
    if verdict.status == "no_difference":
        return (
            "Choose on other grounds than speed: "
            f"{_named(faster)} and {_named(slower)} do not differ measurably.{scope}"
        )
    short, equals = "", [arm.id for arm, best in _earlier(result) if _least_ratio(arm, best) <= 1]
    if equals:
        short = f"; {equals[0]} is as fast within the noise, and starts sooner"
    elif crossing := break_even(result):
        short = f", though {crossing[1].id} finishes first in jobs of under about {roughly(crossing[0])} steps"
    return (
        f"Use {FRAMEWORKS.get(faster.framework)}: {faster.id} is {significant(ratio.median)} times as fast as "
        f"{slower.id} ({significant(ratio.low)} to {significant(ratio.high)}){short}.{scope}"
    )


def _for_a_job(arms: list[ArmResult], steps: int, proved: bool) -> str:
    best, *others = sorted(arms, key=lambda arm: total_s(arm, steps))
    rival = next((arm for arm in others if arm.framework != best.framework), others[0])
    job, times = f"For {steps:,} step{'s' * (steps > 1)}", [long_duration(total_s(arm, steps)) for arm in (best, rival)]
    if not proved:
        return (
            f"{job}, {_named(best)} looks quickest, at {times[0]} against {times[1]} for {_named(rival)}, "
            "but too few rounds ran to recommend it."
        )
    assert best.step_s is not None
    least = total_s(rival, 1) / _START_DOUBT + (steps - 1) * best.step_s.median * _least_ratio(rival, best)
    if least <= total_s(best, steps):
        return (
            f"{job}, it is too close to call: {_named(best)} takes about {times[0]} with its start-up, "
            f"and {_named(rival)} {times[1]}."
        )
    return (
        f"{job}, use {_named(best)}: it takes about {times[0]} with its start-up, "
        f"against {times[1]} for {_named(rival)}."
    )


def _named(arm: ArmResult) -> str:
    return f"{FRAMEWORKS.get(arm.framework, arm.framework)} ({arm.id})"
