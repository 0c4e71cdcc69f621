"""The command `twinbench doctor`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import help_text, options
from harness.cli.progress import live_progress
from harness.files import to_json

EPILOG = help_text.epilog(
    [f"{help_text.FACTORY} For a data pipeline, it returns a tf.data.Dataset or a torch DataLoader."],
    ["twinbench doctor examples/tf_pipelines.py:frozen_random"],
    help_text.IN_THE_CHECKOUT,
)


def doctor(
    factory: Annotated[str, typer.Argument(help="The factory of the model or data pipeline to examine.")],
    other: Annotated[
        str | None,
        typer.Argument(help="The factory of a second model that should be the same, to find where the two differ."),
    ] = None,
    framework: options.Framework = None,
    threads: options.Threads = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The time limit for each check.")] = 120,
    python: options.Python = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also write the findings and the log to this folder.")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find out why your model or pipeline is slow or silently wrong.

    This runs small experiments on your code. Each finding has its evidence, the line that causes it, and a cure. It
    exits with 1 if there is a finding.
    """
    from harness.results.views.doctor import doctor_page

    with live_progress() as progress:
        document = harness.diagnose(
            factory,
            other,
            framework=framework,
            threads=threads,
            timeout=timeout,
            python=options.pairs(python, "--python"),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(document), end="")
    else:
        doctor_page(document).print()
    if document["findings"]:
        raise typer.Exit(1)
