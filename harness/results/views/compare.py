"""How the result of a comparison is shown."""

import math

from harness.data.descriptions import DataDescription
from harness.machine import readable_bytes
from harness.results.explanation import breakdown_table
from harness.results.phrases import (
    arm_notes,
    data_sentences,
    difference_sentences,
    duration,
    parity_sentence,
    significant,
    time_unit,
    title,
    verdict_paragraphs,
)
from harness.results.recommendation import recommendation
from harness.results.records import ArmResult, Interval, Result, TimeToTarget
from harness.results.statuses import ArmStatus
from harness.results.tuning_summary import tuning_findings
from harness.results.views.page import Code, Line, Page, Table


def comparison_page(result: Result, steps: int | None = None) -> Page:
    """Lay out the arms' figures and the verdicts. With `steps`, recommend an arm for a job of that length."""
    page = Page()
    page.line(title(result), "bold")
    add_data_summary(page, result.data)
    _add_parity(page, result)
    if result.parity.differences and result.same_work:  # nothing was timed
        return page
    page.line()
    page.blocks.append(arm_table(result))
    for arm in result.arms:
        for note in arm_notes(arm):
            page.line(note, "yellow" if arm.reason else "")
    _add_breakdown(page, result)
    _add_search(page, result)
    for heading, summary in verdict_paragraphs(result).items():
        page.line()
        page.line(heading, "bold")
        page.line(summary)
    if steps:
        page.line()
        page.line(recommendation(result, steps), "bold")
    if "target_loss" in result.settings:
        _add_times_to_target(page, result)
    return page


def _add_parity(page: Page, result: Result) -> None:
    """Add whether it is the same work. For two jobs, add each difference, or else what was aligned."""
    if result.parity.differences:
        opening, *differences, outcome = difference_sentences(result)
        page.line(opening, "bold red")
        for difference in differences:
            page.line(f"  {difference}", "red")
        page.line(outcome)
        return
    page.line(parity_sentence(result), "green" if result.parity.passed else "bold red")
    if "against" in result.workload and not result.is_of_pipelines:
        for sentence in result.parity.adjustments:
            page.line(f"  {sentence}")


def _add_breakdown(page: Page, result: Result) -> None:
    if table := breakdown_table(result):
        page.line()
        page.line("Where the time goes", "bold")
        page.blocks.append(table)


def _add_search(page: Page, result: Result) -> None:
    if findings := tuning_findings(result):
        page.line()
        page.line("The best switches", "bold")
    for sentence, script in findings:
        page.line(sentence)
        if script:
            page.blocks += [Line(""), Code(script), Line("")]
    if page.blocks[-1] == Line(""):
        page.blocks.pop()


def print_comparison(result: Result, steps: int | None = None) -> None:
    comparison_page(result, steps).print()


def add_data_summary(page: Page, data: DataDescription) -> None:
    """Add the lines that say which data a comparison or a training run used."""
    summary, *notes = data_sentences(data)
    page.line(f"Data: {summary}")
    for note in notes:
        page.line(f"  {note}")


def arm_table(result: Result) -> Table:
    """Return a row of figures for each arm. A column is left out if it would tell nothing about any arm."""
    spread = "range seen" if result.has_single_sample else "95% interval"
    cells_of = _inference_cells if result.inference else _arm_cells
    all_cells = [cells_of(arm, spread) for arm in result.arms]
    headers = [header for header in all_cells[0] if any(cells[header] for cells in all_cells)]
    if all(arm.status == ArmStatus.OK for arm in result.arms):
        headers.remove("status")
    rows = [[cells[header] or "-" for header in headers] for cells in all_cells]
    return Table(headers, rows, left=len({"arm", "side", "role", "status"}.intersection(headers)))


def _arm_cells(arm: ArmResult, spread: str) -> dict[str, str | None]:
    """Return an arm's cells by their column's header, with None for what was not measured."""
    return {
        "arm": arm.id,
        "side": arm.side,
        "role": arm.role,
        "status": arm.status,
        "import,\nset-up": duration(arm.import_s + (arm.setup_s or 0)) if arm.import_s else None,
        "first\nstep": duration(arm.first_step_s) if arm.first_step_s else None,
        "first step,\nwarm cache": duration(arm.warm_first_step_s) if arm.warm_first_step_s else None,
        f"steady step\n({spread})": _with_interval(arm.step_s),
        "examples\n/s": significant(arm.examples_per_s) if arm.examples_per_s else None,
        "GFLOP\n/s": significant(arm.flops_per_s / 1e9) if arm.flops_per_s else None,
        "input\nwait": None if arm.input_wait_share is None else f"{arm.input_wait_share:.1%}",
        "host\nmemory": readable_bytes(arm.peak_host_bytes) if arm.peak_host_bytes else None,
        "device\nmemory": readable_bytes(arm.peak_device_bytes) if arm.peak_device_bytes else None,
    }


def _inference_cells(arm: ArmResult, spread: str) -> dict[str, str | None]:
    cells = _arm_cells(arm, spread)
    return {
        **{header: cells[header] for header in ("arm", "side", "role", "status")},
        "load": cells["import,\nset-up"],
        "first\ncall": cells["first\nstep"],
        f"mean call\n({spread})": _with_interval(arm.step_s),
        "median\nlatency": _with_interval(arm.latency_s),
        "99th\npercentile": _with_interval(arm.tail_latency_s),
        **{header: cells[header] for header in ("examples\n/s", "host\nmemory", "device\nmemory")},
        "file": readable_bytes(arm.file_bytes) if arm.file_bytes else None,
        "error": None if arm.error is None else f"{arm.error:.1e}",
    }


def _with_interval(seconds: Interval | None) -> str | None:
    if seconds is None:
        return None
    if seconds.low == seconds.high:
        return duration(seconds.median)
    factor, _ = time_unit(seconds.median)
    return f"{duration(seconds.median)} ({significant(seconds.low * factor)}-{significant(seconds.high * factor)})"


def time_to_target_table(result: Result) -> Table:
    """Return how long each arm took to reach the target loss, quickest first."""
    rows = [
        [arm_id, duration(run.seconds) if run.reached else "not reached", str(run.epochs), f"{run.steps:,}"]
        for arm_id, run in _times_to_target(result)
    ]
    return Table(["arm", "wall time", "epochs", "steps"], rows)


def _times_to_target(result: Result) -> list[tuple[str, TimeToTarget]]:
    """Return the id and the run of each arm that was trained towards the target loss, quickest first."""
    runs = [(arm.id, arm.time_to_target) for arm in result.arms if arm.time_to_target]
    return sorted(runs, key=lambda pair: pair[1].seconds or math.inf)


def _add_times_to_target(page: Page, result: Result) -> None:
    runs = _times_to_target(result)
    page.line()
    page.line(f"Time to a validation loss of {result.settings['target_loss']:g}, start-up included", "bold")
    page.blocks.append(time_to_target_table(result))
    for arm_id, run in runs:
        if run.reason:
            page.line(f"{arm_id}: {run.reason}", "yellow")
    if runs:
        quickest_id, quickest = runs[0]
        if quickest.reached:
            page.line(f"{quickest_id} got there first. Each arm ran once, so a small gap may be noise.")
