"""The command `twinbench diff`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import compare, help_text, options
from harness.errors import InputError
from harness.files import to_json
from harness.results.statuses import DiffStatus

EPILOG = help_text.epilog(
    [help_text.ARM],
    [compare.EXAMPLE, compare.EXAMPLE.replace("first", "second"), "twinbench diff first second --threshold 20%"],
    "Example (for figures that you can rely on, leave out --quick):",
)
_EXIT_STATUSES = {DiffStatus.PASSED: 0, DiffStatus.REGRESSED: 1, DiffStatus.NOT_COMPARABLE: 2}


def diff(
    old: Annotated[
        Path,
        typer.Argument(help="The baseline: a folder from 'twinbench compare' or 'twinbench sweep', or a result.json."),
    ],
    new: Annotated[Path, typer.Argument(help="The same work, measured again, such as after an upgrade.")],
    threshold: Annotated[
        str, typer.Option(metavar="SHARE", help="The slowdown to tolerate, written as 10% or as 0.1.")
    ] = "10%",
    json: options.Json = False,
) -> None:
    """Check whether anything became slower between two results.

    This exits with 1 if an arm no longer runs, or became slower by more than the threshold and by more than the noise.
    It exits with 2 if the two cannot be compared, because their machines or their work differ.
    """
    from harness.results.views.diff import diff_page

    document = harness.diff(old, new, threshold=_parse_threshold(threshold))
    if json:
        print(to_json(document), end="")
    else:
        diff_page(document).print()
    raise typer.Exit(_EXIT_STATUSES[document["status"]])


def _parse_threshold(text: str) -> float:
    """Return "10%" or "0.1" as a share."""
    error = InputError(f"--threshold takes a percentage such as 10%, or a share below 1 such as 0.1, not '{text}'.")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise error from None
    if text.endswith("%"):
        return number / 100
    # A bare 10 could mean 10% or ten times, and the wrong guess would let everything pass.
    if number >= 1:
        raise error
    return number
