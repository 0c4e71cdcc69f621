"""The breakdowns of `--explain`, side by side in seconds, and the layers that make most of a difference."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.results.phrases import duration
from harness.results.records import ArmResult, Result
from harness.results.views.page import Table
from harness.workloads import layer_times

INPUT_WAIT = "(input wait)"
OPTIMISER = layer_times.OPTIMISER.layer
UNEXPLAINED = "(unexplained)"
MOST_ROWS = 25
_MOST_NAMED = 4


class Passes(NamedTuple):
    """The seconds of one part of a step."""

    forward: float = 0.0
    backward: float = 0.0

    @property
    def total(self) -> float:
        return self.forward + self.backward


def explained_arms(result: Result) -> list[ArmResult]:
    return [arm for arm in result.arms if arm.breakdown and arm.step_s]


def seconds_by_part(arm: ArmResult) -> dict[str, Passes]:
    """Return the arm's steady step, divided by the shares that were seen while it was watched."""
    assert arm.breakdown is not None and arm.step_s is not None
    breakdown, step_s = arm.breakdown, arm.step_s.median
    parts = {layer.name: Passes(layer.forward * step_s, layer.backward * step_s) for layer in breakdown.layers}
    others = {INPUT_WAIT: breakdown.input_wait, OPTIMISER: breakdown.optimiser, UNEXPLAINED: breakdown.unexplained}
    return parts | {name: Passes(max(0.0, share) * step_s) for name, share in others.items()}


def side_by_side(arms: Sequence[ArmResult], most_rows: int = MOST_ROWS) -> dict[str, list[Passes]]:
    """Return each part's seconds in each arm. If there are too many layers, the quickest are put together."""
    columns = [seconds_by_part(arm) for arm in arms]
    others = [INPUT_WAIT, OPTIMISER, UNEXPLAINED]
    layers = list(dict.fromkeys(name for column in reversed(columns) for name in column if name not in others))
    if any(arm.latency_s for arm in arms):  # inference has neither
        others = [UNEXPLAINED]
    rows = {name: [column.get(name, Passes()) for column in columns] for name in [*layers, *others]}
    if len(rows) <= most_rows:
        return rows
    by_time = sorted(layers, key=lambda name: max(each.total for each in rows[name]), reverse=True)
    quickest = [rows.pop(name) for name in by_time[most_rows - len(others) - 1 :]]
    rest = [Passes(*map(sum, zip(*column, strict=True))) for column in zip(*quickest, strict=True)]
    rows[f"({len(quickest)} quicker layers)"] = rest
    return {name: rows[name] for name in sorted(rows, key=others.__contains__)}


def breakdown_table(result: Result) -> Table | None:
    """Return a row in milliseconds for each part of a step, or None if no arm was explained."""
    arms = explained_arms(result)
    if not arms:
        return None
    if result.inference:
        return _table_of_a_call(arms)
    headers = ["ms of a step", *(f"{arm.id}\n{column}" for arm in arms for column in ("forward", "backward", "in all"))]
    rows = []
    for name, columns in side_by_side(arms).items():
        has_passes = name not in (INPUT_WAIT, OPTIMISER, UNEXPLAINED)
        cells = [name]
        for passes in columns:
            cells += [f"{1e3 * seconds:,.2f}" if has_passes else "" for seconds in passes]
            cells.append(f"{1e3 * passes.total:,.2f}")
        rows.append(cells)
    totals = [cell for arm in arms if arm.step_s for cell in ("", "", f"{1e3 * arm.step_s.median:,.2f}")]
    return Table(headers, [*rows, ["steady step", *totals]])


def _table_of_a_call(arms: Sequence[ArmResult]) -> Table:
    rows = [[name, *(f"{1e3 * each.total:,.3f}" for each in columns)] for name, columns in side_by_side(arms).items()]
    totals = [f"{1e3 * arm.step_s.median:,.3f}" for arm in arms if arm.step_s]
    return Table(["ms of a call", *(arm.id for arm in arms)], [*rows, ["mean call", *totals]])


def difference_sentence(faster: ArmResult, slower: ArmResult, step_word: str = "step") -> str:
    """Name the fewest parts that make over half of what the slower arm loses, or else the largest few."""
    fast, slow = seconds_by_part(faster), seconds_by_part(slower)
    losses = {name: slow.get(name, Passes()).total - fast.get(name, Passes()).total for name in slow | fast}
    difference_s = sum(losses.values())
    named: list[str] = []
    named_s = 0.0
    for name in sorted(losses, key=losses.__getitem__, reverse=True)[:_MOST_NAMED]:
        if named_s <= difference_s / 2 and losses[name] > 0:
            named.append(f"{name} (+{duration(losses[name])})")
            named_s += losses[name]
    if not named:
        return ""
    lead = f"the {duration(difference_s)} that {slower.id} loses to {faster.id} in each {step_word}"
    if named_s > difference_s / 2:
        return f"Most of {lead} goes to {', '.join(named)}."
    return f"No few layers make {lead}; the largest parts are {', '.join(named)}."
