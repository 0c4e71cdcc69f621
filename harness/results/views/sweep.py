"""How the cases of a sweep are shown."""

from collections import Counter

from harness.results.documents import CaseRow, SweepDocument
from harness.results.views.page import Page


def sweep_page(document: SweepDocument) -> Page:
    """Lay out a table of the cases with their verdicts, then what went wrong and what to do next."""
    cases = document["cases"]
    page = Page()
    page.table(["case", "status", "verdict"], map(_row, cases), left=3, prose=True)
    page.line()
    for case in cases:
        if case["reason"]:
            page.line(f"{case['label']}: {case['reason']}", "yellow")
    for note, count in Counter(case["note"] for case in cases if case.get("note")).items():
        page.line(f"{count} case(s): {note}", "yellow")
    counts = Counter(case["status"] for case in cases)
    totals = ", ".join(f"{count} {status}" for status, count in counts.items())
    page.line(f"{totals}; saved in {document['folder']}.")
    if any(case["summary"] for case in cases):
        page.line(f"Open {document['folder']}/report.html.")
    if not document["passed"]:
        page.line("The same command runs what is missing or has failed.")
    return page


def _row(case: CaseRow) -> list[str]:
    status = f"{case['status']}, from an earlier run" if case["kept"] else case["status"]
    return [case["label"], status, case["summary"] or "-"]
