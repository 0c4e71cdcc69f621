"""`twinbench diff`: has an arm become slower from one result to another?"""

import dataclasses
import math
from typing import Any

from harness.errors import InputError
from harness.files import PathLike
from harness.results.comparability import differences, machine_of, work_of
from harness.results.phrases import title
from harness.results.records import FORMAT, ArmResult, Interval, Result
from harness.results.statistics import MIN_SAMPLES
from harness.results.storage import load_results

FAILING = ("slower", "broken")


def diff(old: PathLike, new: PathLike, *, threshold: float = 0.1) -> dict[str, Any]:
    """Two results or sweeps, arm by arm: `twinbench diff`. Returns its JSON. `threshold` is a share, such as 0.1."""
    if not 0 <= threshold < math.inf:
        raise InputError("--threshold must be a share of at least 0, such as 10%.")
    befores, afters = load_results(old), load_results(new)
    comparisons, unpaired = [], []
    for before in befores:
        alike = (
            after
            for after in afters
            if len(befores) == len(afters) == 1 or not differences(work_of(before), work_of(after))
        )
        # Cases of a sweep may differ in their arms alone.
        after = max(alike, key=lambda after: _likeness(before, after), default=None)
        if after is None:
            unpaired.append(f"{title(before)} is only in {old}.")
        else:
            comparisons.append((after, _compared(before, after, threshold)))
    lost = bool(unpaired)
    unpaired += [
        f"{title(after)} is only in {new}." for after in afters if not any(after is each for each, _ in comparisons)
    ]
    rows = [row for _, row in comparisons]
    statuses = {arm["status"] for row in rows for arm in row["arms"]}
    comparable = bool(statuses - {"not_comparable", "only_old", "only_new"}) and "not_comparable" not in statuses
    status = "regressed" if statuses & set(FAILING) else "passed" if comparable and not lost else "not_comparable"
    return {
        "format": FORMAT,
        "kind": "diff",
        "status": status,
        "threshold": threshold,
        "comparisons": rows,
        "unpaired": unpaired,
    }


def _likeness(before: Result, after: Result) -> int:
    return -len({arm.id for arm in before.arms} ^ {arm.id for arm in after.arms})


def _compared(before: Result, after: Result, threshold: float) -> dict[str, Any]:
    apart = {
        "machine_differences": differences(machine_of(before), machine_of(after)),
        "workload_differences": differences(work_of(before), work_of(after)),
    }
    versions = [
        {
            name: version
            for found in result.environment["frameworks"].values()
            for name, version in found["versions"].items()
        }
        for result in (before, after)
    ]
    olds, news = ({arm.id: arm for arm in result.arms} for result in (before, after))
    arms = [
        _arm(name, olds.get(name), news.get(name), None if any(apart.values()) else threshold) for name in olds | news
    ]
    few = any(0 < len(arm.samples) < MIN_SAMPLES for arm in (*before.arms, *after.arms))
    return {"title": title(after), **apart, "version_changes": differences(*versions), "few_rounds": few, "arms": arms}


def _arm(name: str, old: ArmResult | None, new: ArmResult | None, threshold: float | None) -> dict[str, Any]:
    """Without a threshold, the two may not form a ratio."""
    before, after = old and old.step_s, (new and new.status in ("ok", "interrupted") and new.step_s) or None
    row = {
        "id": name,
        "old_s": before and before.median,
        "new_s": after and after.median,
        "ratio": None,
        "reason": new and new.reason,
    }
    if not (before and new):
        return row | {"status": "only_old" if before else "only_new"}
    if threshold is None:
        return row | {"status": "not_comparable"}
    if not after:
        return row | {"status": "broken"}
    ratio = _ratio(before, after)
    if ratio.median > 1 + threshold:
        status = "slower" if ratio.low > 1 else "within_noise"
    else:
        status = "faster" if ratio.high < 1 and ratio.median < 1 / (1 + threshold) else "unchanged"
    return row | {"ratio": dataclasses.asdict(ratio), "status": status}


def _ratio(old: Interval, new: Interval) -> Interval:
    """The two runs are independent, so their margins add in squares."""
    below = math.hypot(math.log(new.median / new.low), math.log(old.high / old.median))
    above = math.hypot(math.log(new.high / new.median), math.log(old.median / old.low))
    ratio = new.median / old.median
    return Interval(ratio, ratio * math.exp(-below), ratio * math.exp(above))
