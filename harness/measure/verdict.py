"""Deciding from the arms' timing samples which is faster, and by how much."""

import math
from collections.abc import Sequence

from harness.results.explanation import difference_sentence
from harness.results.phrases import verdict_sentence
from harness.results.records import ArmResult, Interval, Verdict
from harness.results.statistics import CONFIDENCE, MIN_SAMPLES, interval, paired_ratios
from harness.results.statuses import ArmStatus, Role, VerdictStatus

ROLES = {"stock": (Role.STOCK,), "tuned": (Role.STOCK, Role.TUNED)}
"""The roles of the arms that compete in each verdict."""


def verdicts(arms: Sequence[ArmResult], caveat: str = "", inference: bool = False) -> dict[str, Verdict]:
    """Return the stock verdict and the tuned one, each with a summary that ends in `caveat`.

    For inference, a third is on the two fastest of all float32 arms.
    """
    decided = {
        name: decide([arm for arm in arms if arm.role in roles and arm.same_work]) for name, roles in ROLES.items()
    }
    if inference:
        decided["float32"] = decide([arm for arm in arms if arm.role != Role.QUANTISED], each_for_itself=True)
    step_word = "call" if inference else "step"
    for verdict in decided.values():
        sentences = [verdict_sentence(verdict, step_word), _where_time_goes(verdict, arms, step_word), caveat]
        verdict.summary = " ".join(filter(None, sentences))
    return decided


def _where_time_goes(verdict: Verdict, arms: Sequence[ArmResult], step_word: str) -> str:
    """Name the layers behind a proven difference, if both of its arms were explained."""
    explained = {arm.id: arm for arm in arms if arm.breakdown}
    if verdict.status == VerdictStatus.FASTER and verdict.faster in explained and verdict.slower in explained:
        return difference_sentence(explained[verdict.faster], explained[verdict.slower], step_word)
    return ""


def decide(eligible: Sequence[ArmResult], each_for_itself: bool = False) -> Verdict:
    """Return the verdict on the best arm of one framework, or side, against the other's.

    If only one's arms were timed, or if it is `each_for_itself`, it is on the best two arms.
    """
    timed = sorted((arm for arm in eligible if arm.measured), key=_median_step_s)
    frameworks = {arm.contender for arm in timed}
    mismatched = {arm.contender for arm in eligible if arm.status == ArmStatus.MISMATCH}
    if (mismatched - frameworks and not each_for_itself) or (mismatched and len(timed) < 2):
        return Verdict(VerdictStatus.PARITY_FAILED)
    if len(timed) < 2:
        return Verdict(VerdictStatus.NOT_MEASURED)
    faster = timed[0]
    rivals = [arm for arm in timed if arm.contender != faster.contender and not each_for_itself]
    # The interval widens with the number of pairs from which this one was picked.
    if rivals:
        slower = rivals[0]
        comparisons = len(rivals) * (len(timed) - len(rivals))
    else:
        slower = timed[1]
        comparisons = math.comb(len(timed), 2)
    verdict = Verdict(VerdictStatus.INCONCLUSIVE, faster.id, slower.id, one_framework=not (rivals or each_for_itself))
    ratios = paired_ratios(slower, faster)
    verdict.samples = len(ratios)
    disturbed = [sample.other_cores or 0.0 for sample in (*faster.samples, *slower.samples) if sample.busy]
    verdict.other_cores = max(disturbed, default=None)
    if disturbed or verdict.samples < MIN_SAMPLES:
        verdict.ratio = _range_of_ratios(slower, faster)
        return verdict
    verdict.ratio = interval(ratios, comparisons)
    verdict.confidence = CONFIDENCE
    verdict.status = VerdictStatus.FASTER if verdict.ratio.low > 1 else VerdictStatus.NO_DIFFERENCE
    if verdict.status == VerdictStatus.FASTER:
        verdict.break_even_steps = _break_even(faster, slower)
    return verdict


def _range_of_ratios(slower: ArmResult, faster: ArmResult) -> Interval:
    """Return the ratio of the medians, between the extreme ratios seen. It is for samples that prove nothing."""
    slow = _all_step_times(slower)
    fast = _all_step_times(faster)
    return Interval(_median_step_s(slower) / _median_step_s(faster), min(slow) / max(fast), max(slow) / min(fast))


def _all_step_times(arm: ArmResult) -> list[float]:
    return [time for sample in arm.samples for time in (sample.step_s, *sample.turn_step_s)]


def _median_step_s(arm: ArmResult) -> float:
    assert arm.step_s is not None
    return arm.step_s.median


def _break_even(faster: ArmResult, slower: ArmResult) -> int:
    """Return the number of steps from which the faster arm has made up for its start, or 0 if it always leads."""
    assert faster.startup_s is not None and slower.startup_s is not None
    behind = faster.startup_s - slower.startup_s
    return 1 + math.ceil(behind / (_median_step_s(slower) - _median_step_s(faster))) if behind > 0 else 0
