from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.files import to_json


def sweep(
    suite: Annotated[Path, typer.Argument(help="A TOML file of cases.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write; the same again goes on there.")],
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, or its scheduler file.")
    ] = None,
    wait: Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for a suitable worker.")] = 60,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Run finished cases again.")] = False,
    json: options.Json = False,
) -> None:
    """Run a grid of comparisons, here or on a cluster. Finished cases are kept."""
    from harness.results.views.sweep import print_sweep

    with live_progress() as progress:
        document = harness.sweep(suite, out=out, scheduler=scheduler, wait=wait, overwrite=overwrite, progress=progress)
    if json:
        print(to_json(document), end="")
    else:
        print_sweep(document)
    raise typer.Exit(options.INTERRUPTED if document["interrupted"] else int(not document["passed"]))
