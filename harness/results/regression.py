"""`twinbench diff`: has an arm become slower from one result to another?"""

import math
from collections.abc import Sequence

from harness.errors import InputError
from harness.files import PathLike
from harness.results.comparability import (
    defaults_of,
    differences,
    machine_of,
    processor_of,
    records_all_variables,
    variable_differences,
    work_of,
)
from harness.results.documents import ArmDiff, ComparisonDiff, DiffDocument, Ratio
from harness.results.phrases import title
from harness.results.recommendation import candidates
from harness.results.records import FORMAT, ArmResult, Interval, Result
from harness.results.statistics import MIN_SAMPLES
from harness.results.statuses import REGRESSIONS, ArmChange, DiffStatus
from harness.results.storage import load_results
from harness.results.tuning_summary import switches_text
from harness.results.views.diff import diff_page
from harness.results.views.page import displayed

_Pairs = dict[str, tuple[ArmResult | None, ArmResult | None]]
"""The old and the new arm, by the id that the diff shows."""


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
        return len(_chosen_ids(before) ^ _chosen_ids(after)) + ((before.tuning is None) != (after.tuning is None))

    same_work = [after for after in new_results if not differences(work_of(before), work_of(after))]
    return min(same_work, key=unshared_arms, default=None)


def _chosen_ids(result: Result) -> set[str]:
    return {arm.id for arm in result.arms if not arm.tuned_from}


def _overall_status(comparisons: Sequence[ComparisonDiff], lost_a_case: bool) -> DiffStatus:
    changes = {arm["status"] for comparison in comparisons for arm in comparison["arms"]}
    if changes.intersection(REGRESSIONS):
        return DiffStatus.REGRESSED
    no_arm_on_both_sides = changes <= {ArmChange.ONLY_OLD, ArmChange.ONLY_NEW}
    if lost_a_case or no_arm_on_both_sides or ArmChange.NOT_COMPARABLE in changes:
        return DiffStatus.NOT_COMPARABLE
    return DiffStatus.PASSED


def _comparison_diff(before: Result, after: Result, threshold: float) -> ComparisonDiff:
    machine = differences(machine_of(before), machine_of(after))
    workload = differences(work_of(before), work_of(after))
    variables = variable_differences(before, after)
    sides = {"old": before, "new": after}
    busy = [side for side, result in sides.items() if result.was_busy]
    comparable = not (machine or workload or variables or busy)
    pairs = _paired_arms(before, after)
    return ComparisonDiff(
        title=title(after),
        machine_differences=machine,
        workload_differences=workload,
        variable_differences=variables,
        busy=busy,
        version_changes=differences(before.versions, after.versions),
        switch_changes=differences(defaults_of(before), defaults_of(after)) + _changed_choices(pairs),
        notes=[_unknowns_note(side, result) for side, result in sides.items() if not processor_of(result)],
        few_rounds=any(0 < len(arm.samples) < MIN_SAMPLES for arm in (*before.arms, *after.arms)),
        arms=[_arm_diff(arm_id, old, new, comparable, threshold) for arm_id, (old, new) in pairs.items()],
    )


def _unknowns_note(side: str, result: Result) -> str:
    unknown = "its processor's model" if records_all_variables(result) else "its processor's model, nor every variable"
    return f"The {side} result does not record {unknown}, so a change may be the machine's."


def _paired_arms(before: Result, after: Result) -> _Pairs:
    """Pair the arms by their ids. If both results searched, pair what each search found best for a framework."""
    both_searched = before.tuning is not None and after.tuning is not None
    old_arms = {arm.id: arm for arm in before.arms if not (both_searched and arm.tuned_from)}
    new_arms = {arm.id: arm for arm in after.arms if not (both_searched and arm.tuned_from)}
    pairs = {arm_id: (old_arms.get(arm_id), new_arms.get(arm_id)) for arm_id in old_arms | new_arms}
    if both_searched:
        for contender, arm_id in {
            arm.contender: arm.id for arm in (*before.arms, *after.arms) if arm.tuned_from
        }.items():
            pairs[arm_id] = (_found_best(before, contender), _found_best(after, contender))
    return pairs


def _found_best(result: Result, contender: str) -> ArmResult | None:
    """Return the row that the search added for a framework or side or, if nothing beat it, its fastest arm."""
    if searched := [arm for arm in result.arms if arm.tuned_from and arm.contender == contender]:
        return searched[0]
    own = [arm for arm in candidates(result) if arm.contender == contender]
    return min(own, key=lambda arm: arm.step_s.median if arm.step_s else math.inf, default=None)


def _changed_choices(pairs: _Pairs) -> list[str]:
    def choice(arm: ArmResult) -> str:
        return f"{arm.tuned_from} with {switches_text(arm)}" if arm.tuned_from else f"{arm.id} as it is"

    return [
        f"the search chose {choice(old)} against {choice(new)}"
        for old, new in pairs.values()
        if old and new and choice(old) != choice(new)
    ]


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
