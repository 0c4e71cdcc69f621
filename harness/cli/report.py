"""The command `twinbench report`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import compare, help_text, options
from harness.files import to_json

EPILOG = help_text.epilog([help_text.ARM], [compare.EXAMPLE, "twinbench report first --steps 20000 --out report"])


def report(
    results: Annotated[
        list[Path],
        typer.Argument(help="Folders from 'twinbench compare' or 'twinbench sweep', or result.json files."),
    ],
    steps: options.Steps = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write stored results as one report, in HTML, Markdown and CSV.

    Nothing is measured again. The report recommends an arm for each comparison, and its HTML has charts.
    """
    from harness.results.views.report import report_page, saved_message
    from harness.results.views.terminal import say

    document = harness.report(results, steps=steps, out=out, overwrite=overwrite)
    if json:
        print(to_json(document), end="")
    else:
        report_page(document, with_files=False).print()
        say(saved_message(document), error=True)
