"""From the arms' samples to which is faster."""

import math
from collections.abc import Sequence

from harness.results.phrases import verdict_sentence
from harness.results.records import ArmResult, Interval, Verdict
from harness.results.statistics import CONFIDENCE, MIN_SAMPLES, interval

ROLES = {"stock": ("stock",), "tuned": ("stock", "tuned")}


def verdicts(arms: Sequence[ArmResult], caveat: str = "") -> dict[str, Verdict]:
    decided = {}
    for name, roles in ROLES.items():
        verdict = decide([arm for arm in arms if arm.role in roles and arm.same_work])
        verdict.summary = f"{verdict_sentence(verdict)} {caveat}".strip()
        decided[name] = verdict
    return decided


def decide(eligible: Sequence[ArmResult]) -> Verdict:
    """One framework's best arm against the other's, or the best two if only one framework's arms ran."""
    timed = sorted((arm for arm in eligible if arm.step_s and arm.status in ("ok", "interrupted")), key=_step_s)
    frameworks = {arm.framework for arm in timed}
    mismatched = {arm.framework for arm in eligible if arm.status == "mismatch"}
    if mismatched - frameworks or (mismatched and len(timed) < 2):
        return Verdict("parity_failed")
    if len(timed) < 2:
        return Verdict("not_measured")
    faster = timed[0]
    rivals = [arm for arm in timed if arm.framework != faster.framework]
    slower = (rivals or timed[1:])[0]
    comparisons = len(rivals) * (len(timed) - len(rivals)) or math.comb(len(timed), 2)
    verdict = Verdict("inconclusive", faster.id, slower.id, one_framework=not rivals)
    # Samples of one round shared the machine's state, so they are compared in pairs.
    by_round = {sample.round: sample.step_s for sample in faster.samples}
    ratios = [sample.step_s / by_round[sample.round] for sample in slower.samples if sample.round in by_round]
    verdict.samples = len(ratios)
    if verdict.samples < MIN_SAMPLES:
        verdict.ratio = _range_of_ratios(slower, faster)
        return verdict
    verdict.ratio, verdict.confidence = interval(ratios, comparisons), CONFIDENCE
    verdict.status = "faster" if verdict.ratio.low > 1 else "no_difference"
    if verdict.status == "faster":
        verdict.break_even_steps = _break_even(faster, slower)
    return verdict


def _range_of_ratios(slower: ArmResult, faster: ArmResult) -> Interval:
    """No interval can be trusted on so few samples, so the ends are the extremes that were seen."""
    slow, fast = (
        [time for sample in arm.samples for time in (sample.step_s, *sample.turn_step_s)] for arm in (slower, faster)
    )
    return Interval(_step_s(slower) / _step_s(faster), min(slow) / max(fast), max(slow) / min(fast))


def _step_s(arm: ArmResult) -> float:
    assert arm.step_s is not None
    return arm.step_s.median


def _break_even(faster: ArmResult, slower: ArmResult) -> int:
    """The length of job from which the faster arm has made up for its start; 0 if it leads from the first step."""
    assert faster.startup_s is not None and slower.startup_s is not None
    behind = faster.startup_s - slower.startup_s
    return 1 + math.ceil(behind / (_step_s(slower) - _step_s(faster))) if behind > 0 else 0
