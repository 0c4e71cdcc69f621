"""A report as Markdown, and its figures as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from harness.files import spreadsheet_text
from harness.results.recommendation import total_s
from harness.results.records import Result
from harness.results.sections import Section, Table, machines_warning, sections, titles
from harness.results.views.terminal import printable

_ARM_FIELDS = ("import_s", "setup_s", "first_step_s", "warm_first_step_s", "examples_per_s", "flops_per_s")
_ARM_FIELDS += ("input_wait_share", "peak_host_bytes", "peak_device_bytes")  # type: ignore[assignment]


def markdown_report(results: Sequence[Result], steps: int | None) -> str:
    blocks = ["# twinbench: TensorFlow against PyTorch", machines_warning(results) or ""]
    blocks += [block for section in sections(results, steps) for block in _blocks(section)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(section: Section) -> Iterator[str]:
    yield f"## {_text(section.title)}"
    yield f"**{_text(section.recommendation)}**"
    yield _items(f"{name}: {summary}" for name, summary in section.verdicts.items())
    yield _table(section.arms)
    yield _items(section.notes)
    if section.race:
        yield from ("### Time to the target loss, with start-up", _table(section.race))
    yield from ("### Is it the same work?", _text(section.parity), _table(section.errors) if section.errors else "")
    yield _items(section.adjustments)
    yield from ("### Environment", _items(f"{name}: {text}" for name, text in section.environment.items()))
    yield from ("### To reproduce it", f"    {printable(section.command)}")


def _text(text: str) -> str:
    """An underscore inside a word means nothing to Markdown."""
    escaped = re.sub(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/|(?<=www)\.", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _items(lines: Iterable[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _table(table: Table) -> str:
    lines = [map(_text, table.headers), ["---"] * len(table.headers), *(map(_text, row) for row in table.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def csv_report(results: Sequence[Result], steps: int | None) -> str:
    """A row for each arm, with raw seconds and bytes."""
    rows = [
        {
            "comparison": title,
            "workload": result.workload["name"],
            **{key: result.workload[key] for key in ("window", "batch_size")},
            **{key: result.settings[key] for key in ("device", "threads")},
            "precision": result.settings.get("precision", "float32"),
            "machine": arm.device_name or result.environment["cpu"],
            "arm": arm.id,
            "role": arm.role,
            "status": arm.status,
            "rounds": len(arm.samples),
            **{f"step_s_{end}": arm.step_s and getattr(arm.step_s, end) for end in ("median", "low", "high")},
            **{key: getattr(arm, key) for key in _ARM_FIELDS},
            **({"total_s": total_s(arm, steps) if arm.step_s and arm.startup_s else None} if steps else {}),
            "parity_error": max(arm.parity.errors.values(), default=None) if arm.parity else None,
            "reason": arm.reason,
        }
        for result, title in zip(results, titles(results), strict=True)
        for arm in result.arms
    ]
    text = io.StringIO()
    cells = (
        [spreadsheet_text(printable(cell)) if isinstance(cell, str) else cell for cell in row.values()] for row in rows
    )
    csv.writer(text, lineterminator="\n").writerows([rows[0], *cells])
    return text.getvalue()
