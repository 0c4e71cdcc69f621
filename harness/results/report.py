"""`twinbench report`: stored results as HTML, Markdown and CSV."""

import os
from collections.abc import Sequence

from harness.errors import InputError
from harness.files import PathLike, write_atomically
from harness.output import OutputFolder
from harness.results.documents import ReportDocument, ReportedComparison
from harness.results.html_report import html_report
from harness.results.recommendation import recommendation
from harness.results.records import FORMAT
from harness.results.sections import machines_warning, titles
from harness.results.storage import HTML_FILE, load_results
from harness.results.text_reports import csv_report, markdown_report
from harness.results.views.page import displayed
from harness.results.views.report import report_page

_WRITERS = {HTML_FILE: html_report, "report.md": markdown_report, "report.csv": csv_report}


def report(
    results: PathLike | Sequence[PathLike],
    *,
    steps: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
) -> ReportDocument:
    """Write one report of stored results, as `twinbench report` does, and return what its `--json` prints.

    Each of `results` is a `result.json`, or the folder of a comparison or a sweep. With `steps`, the recommendations
    are for a job of that length.
    """
    paths = [results] if isinstance(results, str | os.PathLike) else results
    if not paths or (steps is not None and steps < 1):
        raise InputError("Name at least one result, and a number of --steps of at least 1.")
    loaded = [result for path in paths for result in load_results(path)]
    with OutputFolder(out, overwrite) as output:
        output.check(_WRITERS)
        texts = {name: writer(loaded, steps) for name, writer in _WRITERS.items()}
        folder = output.make("report")
        for name, text in texts.items():
            write_atomically(folder / name, text)
    comparisons = [
        ReportedComparison(title=title, recommendation=recommendation(result, steps))
        for result, title in zip(loaded, titles(loaded), strict=True)
    ]
    document = ReportDocument(
        format=FORMAT,
        kind="report",
        steps=steps,
        comparisons=comparisons,
        warning=machines_warning(loaded),
        files=[str(folder / name) for name in texts],
    )
    return displayed(document, report_page)
