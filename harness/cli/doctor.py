from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.files import to_json


def doctor(
    factory: Annotated[str, typer.Argument(help="FILE.py:FACTORY, which returns (model, inputs) or a pipeline.")],
    other: Annotated[
        str | None, typer.Argument(help="A second model, meant to be the same: where do they differ?")
    ] = None,
    framework: options.Framework = None,
    threads: options.Threads = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", help="The limit for each experiment.")] = 120,
    python: options.Python = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also keep the findings and the log here.")] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Find out why your own model or pipeline is slow, or silently wrong."""
    from harness.results.views.doctor import print_findings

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
        print_findings(document)
    raise typer.Exit(int(bool(document["findings"])))
