"""The command `twinbench sweep`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import help_text, options
from harness.cli.progress import live_progress
from harness.files import to_json

_SUITE = (
    "A suite is a TOML file whose keys are the options of 'twinbench compare', written with underscores. A list of "
    "values gives a case, or comparison, for each. For several grids, start each with the line [[case]]; the keys "
    "above the first hold for all."
)
EPILOG = help_text.epilog(
    [_SUITE, help_text.ARM],
    [
        """echo 'workload = "windows"' > suite.toml""",
        "echo 'batch_size = [32, 256]' >> suite.toml",
        """echo 'arms = "tf:gather,torch:gather"' >> suite.toml""",
        "echo 'quick = true' >> suite.toml",
        "twinbench sweep suite.toml --out swept",
    ],
)


def sweep(
    suite: Annotated[Path, typer.Argument(help="The suite: a TOML file that describes the comparisons.")],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to write to. Name it again to resume the sweep.")
    ],
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on a Dask cluster: its scheduler's address, or its scheduler file."),
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for a worker of the cluster that can run a case.")
    ] = 60,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Run finished cases again.")] = False,
    json: options.Json = False,
) -> None:
    """Run a grid of comparisons, on this machine or on a cluster.

    Finished cases are kept, so the same command again runs only those that are missing or have failed. It writes a
    folder for each case, and one report.html for all.
    """
    from harness.results.views.sweep import sweep_page

    with live_progress() as progress:
        document = harness.sweep(suite, out=out, scheduler=scheduler, wait=wait, overwrite=overwrite, progress=progress)
    if json:
        print(to_json(document), end="")
    else:
        sweep_page(document).print()
    if document["interrupted"]:
        raise typer.Exit(options.INTERRUPTED)
    if not document["passed"]:
        raise typer.Exit(1)
