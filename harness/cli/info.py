"""The command `twinbench info`."""

from typing import Annotated

import typer

import harness
from harness.cli import help_text, options
from harness.files import to_json

EPILOG = help_text.epilog([help_text.ARM, help_text.WORKLOAD], ["twinbench info frae"])


def info(
    workload: Annotated[
        str | None, typer.Argument(help="Describe only this workload, with its arms and settings in full.")
    ] = None,
    device: Annotated[str, typer.Option(metavar="cpu|cuda", help="The device to check the arms on.")] = "cpu",
    python: options.Python = None,
    json: options.Json = False,
) -> None:
    """List the workloads, their arms, and what this machine can run.

    An arm's role is stock if it is written the documented way, tuned if it is restructured or compiled, and ceiling if
    it is a kernel of ours that shows what the hardware can do.
    """
    from harness.results.views.info import info_page
    from harness.workloads.registry import find_workload

    chosen = find_workload(workload) if workload else None
    document = harness.info(device=device, python=options.pairs(python, "--python"))
    if chosen:
        document["workloads"] = {chosen.name: document["workloads"][chosen.name]}
    if json:
        print(to_json(document), end="")
    else:
        info_page(document, detailed=chosen is not None).print()
