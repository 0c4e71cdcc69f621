"""`twinbench diff`: has an arm become slower from one result to another?"""

import math
from collections.abc import Sequence

from harness.errors import InputError
from harness.files import PathLike
from harness.results.comparability import differences, machine_of, work_of
from harness.results.documents import ArmDiff, ComparisonDiff, DiffDocument, Ratio
from harness.results.phrases import title
from harness.results.records import FORMAT, ArmResult, Interval, Result
from harness.results.statistics import MIN_SAMPLES
from harness.results.statuses import REGRESSIONS, ArmChange, DiffStatus
from harness.results.storage import load_results
from harness.results.views.diff import diff_page
from harness.results.views.page import displayed


def diff(old: PathLike, new: PathLike, *, threshold: float = 0.1) -> DiffDocument:
    """Compare two results or sweeps arm by arm, as `twinbench diff` does, and return what its `--json` prints.

    `threshold` is the slowdown that is tolerated, as a share such as 0.1.
    """
    if not 0 <= threshold < math.inf:
        raise InputError("--threshold must be a share of at least 0, such as 10%.")
    old_results = load_results(old)
    new_results = load_results(new)
    # Two single results are paired even if their work differs, so that the diff can say how it does.
    always_pair = len(old_results) == len(new_results) == 1
    comparisons = []
    only_old = []
    only_new = list(new_results)
    for before in old_results:
        after = new_results[0] if always_pair else _counterpart(before, new_results)
        if after is None:
            only_old.append(before)
        else:
            comparisons.append(_comparison_diff(before, after, threshold))
            only_new = [result for result in only_new if result is not after]
    unpaired = [f"{title(result)} is only in {old}." for result in only_old]
    unpaired += [f"{title(result)} is only in {new}." for result in only_new]
    document = DiffDocument(
        format=FORMAT,
        kind="diff",
        status=_overall_status(comparisons, lost_a_case=bool(only_old)),
        threshold=threshold,
        comparisons=comparisons,
        unpaired=unpaired,
    )
    return displayed(document, diff_page)


def _counterpart(before: Result, new_results: Sequence[Result]) -> Result | None:
    """Return the new result of the same work whose arms differ least, since cases may differ in their arms alone."""

    def unshared_arms(after: Result) -> int:
        return len({arm.id for arm in before.arms} ^ {arm.id for arm in after.arms})

    same_work = [after for after in new_results if not differences(work_of(before), work_of(after))]
    return min(same_work, key=unshared_arms, default=None)


def _overall_status(comparisons: Sequence[ComparisonDiff], lost_a_case: bool) -> DiffStatus:
    changes = {arm["status"] for comparison in comparisons for arm in comparison["arms"]}
    if changes.intersection(REGRESSIONS):
        return DiffStatus.REGRESSED
    no_arm_on_both_sides = changes <= {ArmChange.ONLY_OLD, ArmChange.ONLY_NEW}
    if lost_a_case or no_arm_on_both_sides or ArmChange.NOT_COMPARABLE in changes:
        return DiffStatus.NOT_COMPARABLE
    return DiffStatus.PASSED


def _comparison_diff(before: Result, after: Result, threshold: float) -> ComparisonDiff:
    machine_differences = differences(machine_of(before), machine_of(after))
    workload_differences = differences(work_of(before), work_of(after))
    comparable = not machine_differences and not workload_differences
    old_arms = {arm.id: arm for arm in before.arms}
    new_arms = {arm.id: arm for arm in after.arms}
    return ComparisonDiff(
        title=title(after),
        machine_differences=machine_differences,
        workload_differences=workload_differences,
        version_changes=differences(before.versions, after.versions),
        few_rounds=any(0 < len(arm.samples) < MIN_SAMPLES for arm in (*before.arms, *after.arms)),
        arms=[
            _arm_diff(arm_id, old_arms.get(arm_id), new_arms.get(arm_id), comparable, threshold)
            for arm_id in old_arms | new_arms
        ],
    )


def _arm_diff(arm_id: str, old: ArmResult | None, new: ArmResult | None, comparable: bool, threshold: float) -> ArmDiff:
    old_step = old.step_s if old else None
    new_step = new.step_s if new and new.measured else None
    ratio = None
    if old_step is None:
        change = ArmChange.ONLY_NEW
    elif new is None:
        change = ArmChange.ONLY_OLD
    elif not comparable:
        change = ArmChange.NOT_COMPARABLE
    elif new_step is None:
        change = ArmChange.BROKEN
    else:
        ratio = _ratio(old_step, new_step)
        change = _change_of_speed(ratio, threshold)
    return ArmDiff(
        id=arm_id,
        old_s=old_step.median if old_step else None,
        new_s=new_step.median if new_step else None,
        ratio=ratio,
        reason=new.reason if new else None,
        status=change,
    )


def _change_of_speed(ratio: Ratio, threshold: float) -> ArmChange:
    if ratio["median"] > 1 + threshold:
        return ArmChange.SLOWER if ratio["low"] > 1 else ArmChange.WITHIN_NOISE
    if ratio["median"] < 1 / (1 + threshold) and ratio["high"] < 1:
        return ArmChange.FASTER
    return ArmChange.UNCHANGED


def _ratio(old: Interval, new: Interval) -> Ratio:
    """Return the new step time over the old. The two runs are independent, so their margins add in squares."""
    below = math.hypot(math.log(new.median / new.low), math.log(old.high / old.median))
    above = math.hypot(math.log(new.high / new.median), math.log(old.median / old.low))
    ratio = new.median / old.median
    return Ratio(median=ratio, low=ratio * math.exp(-below), high=ratio * math.exp(above))
