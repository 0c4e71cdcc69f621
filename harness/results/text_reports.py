"""A report as Markdown, and its figures as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from harness.files import spreadsheet_text
from harness.results.recommendation import total_s
from harness.results.records import ArmResult, Result
from harness.results.sections import Section, machines_warning, sections, titles
from harness.results.tuning_summary import switches_text
from harness.results.views.page import Table
from harness.results.views.terminal import printable

_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*\[\]|~#$]              # characters that are markup anywhere
    | (?<![^\W_])_|_(?![^\W_])  # an underscore, unless it is inside a word
    | (?<=:)/ | (?<=www)\.      # what would turn an address into a link
    """,
    re.VERBOSE,
)


def markdown_report(results: Sequence[Result], steps: int | None) -> str:
    blocks = ["# twinbench: TensorFlow against PyTorch", machines_warning(results)]
    for section in sections(results, steps):
        blocks += _markdown_blocks(section)
    return "\n\n".join(block for block in blocks if block) + "\n"


def _markdown_blocks(section: Section) -> Iterator[str]:
    yield f"## {_escaped(section.title)}"
    yield f"**{_escaped(section.recommendation)}**"
    yield _bullet_list(f"{name}: {summary}" for name, summary in section.verdicts.items())
    yield _markdown_table(section.arms)
    yield _bullet_list(section.notes)
    if section.tuning:
        yield "### The best switches"
    for sentence, script in section.tuning:
        yield _escaped(sentence)
        yield "\n".join(f"    {printable(line)}" for line in script)
    if section.breakdown:
        yield "### Where the time goes"
        yield _markdown_table(section.breakdown)
    if section.time_to_target:
        yield "### Time to the target loss, with start-up"
        yield _markdown_table(section.time_to_target)
    yield "### Is it the same work?"
    yield _escaped(section.parity)
    if section.errors:
        yield _markdown_table(section.errors)
    yield _bullet_list(section.adjustments)
    yield "### Environment"
    yield _bullet_list(f"{name}: {text}" for name, text in section.environment.items())
    yield "### To reproduce it"
    yield f"    {printable(section.command)}"


def _escaped(text: object) -> str:
    """Return text in which Markdown finds no markup, link or HTML."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _bullet_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(line)}" for line in lines)


def _markdown_table(table: Table) -> str:
    rule = ["---"] * len(table.headers)
    rows = [table.headers, rule, *table.rows]
    return "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows)


def csv_report(results: Sequence[Result], steps: int | None) -> str:
    """Return a table with a row for each arm of each result, in plain seconds and bytes."""
    rows = []
    for result, title in zip(results, titles(results), strict=True):
        rows += [_csv_row(title, result, arm, steps) for arm in result.arms]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0].keys())
    for row in rows:
        writer.writerow(map(_csv_cell, row.values()))
    return text.getvalue()


def _csv_row(title: str, result: Result, arm: ArmResult, steps: int | None) -> dict[str, object]:
    row = {
        "comparison": title,
        "workload": result.workload["name"],
        "window": result.workload.get("window"),
        "batch_size": result.workload["batch_size"],
        "device": result.settings["device"],
        "threads": result.settings["threads"],
        "precision": result.precision,
        "machine": arm.device_name if arm.device_name else result.environment["cpu"],
        "arm": arm.id,
        "role": arm.role,
        "status": arm.status,
        "rounds": len(arm.samples),
        "step_s_median": arm.step_s.median if arm.step_s else None,
        "step_s_low": arm.step_s.low if arm.step_s else None,
        "step_s_high": arm.step_s.high if arm.step_s else None,
        "import_s": arm.import_s,
        "setup_s": arm.setup_s,
        "first_step_s": arm.first_step_s,
        "warm_first_step_s": arm.warm_first_step_s,
        "examples_per_s": arm.examples_per_s,
        "flops_per_s": arm.flops_per_s,
        "input_wait_share": arm.input_wait_share,
        "peak_host_bytes": arm.peak_host_bytes,
        "peak_device_bytes": arm.peak_device_bytes,
    }
    if steps:
        row["total_s"] = total_s(arm, steps) if arm.step_s and arm.startup_s else None
    row["parity_error"] = max(arm.parity.errors.values(), default=None) if arm.parity else None
    row["reason"] = arm.reason
    row["switches"] = switches_text(arm) if arm.tuned_from else None
    row["busy"] = any(sample.busy for sample in arm.samples)
    row["task"] = "inference" if result.inference else "training"
    row["side"] = arm.side
    row["same_work"] = result.same_work and arm.same_work
    row["latency_s"] = arm.latency_s.median if arm.latency_s else None
    row["tail_latency_s"] = arm.tail_latency_s.median if arm.tail_latency_s else None
    row["file_bytes"] = arm.file_bytes
    return row


def _csv_cell(value: object) -> object:
    """Return a number as it is, and text without control codes or a formula that a spreadsheet would run."""
    return spreadsheet_text(printable(value)) if isinstance(value, str) else value
