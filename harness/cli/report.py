from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.errors import InputError
from harness.files import to_json

_EXIT_STATUSES = {"passed": 0, "regressed": 1, "not_comparable": 2}


def report(
    results: Annotated[list[Path], typer.Argument(help="Results, or folders of comparisons or sweeps.")],
    steps: options.Steps = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write results as one report, in HTML, Markdown and CSV."""
    from harness.results.views.terminal import say

    document = harness.report(results, steps=steps, out=out, overwrite=overwrite)
    if json:
        print(to_json(document), end="")
        return
    for comparison in document["comparisons"]:
        say(comparison["title"], "bold")
        say(f"  {comparison['recommendation']}")
    if document["warning"]:
        say(document["warning"], "yellow")
    say(f"Saved {', '.join(document['files'])}", error=True)


def diff(
    old: Annotated[Path, typer.Argument(help="The baseline: a result, or a folder of a comparison or a sweep.")],
    new: Annotated[Path, typer.Argument(help="The same work, measured again.")],
    threshold: Annotated[str, typer.Option(metavar="SHARE", help="The slowdown that is let pass: 10% or 0.1.")] = "10%",
    json: options.Json = False,
) -> None:
    """Exit with 1 if an arm became slower, beyond a threshold and the noise."""
    from harness.results.views.diff import print_diff

    document = harness.diff(old, new, threshold=_share(threshold))
    if json:
        print(to_json(document), end="")
    else:
        print_diff(document)
    raise typer.Exit(_EXIT_STATUSES[document["status"]])


def _share(text: str) -> float:
    """A bare 10 could mean 10% or ten times, and the wrong guess would let everything pass."""
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = None
    if number is None or (number >= 1 and not text.endswith("%")):
        raise InputError(f"--threshold takes a percentage such as 10%, or a share below 1 such as 0.1, not '{text}'.")
    return number / 100 if text.endswith("%") else number
