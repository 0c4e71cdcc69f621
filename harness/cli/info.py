from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.files import to_json


def info(
    workload: Annotated[str | None, typer.Argument(help="Show this workload's settings too.")] = None,
    device: options.Device = "cpu",
    python: options.Python = None,
    json: options.Json = False,
) -> None:
    """List workloads, arms, versions and devices."""
    from harness.results.views.info import print_info
    from harness.workloads import find_workload

    chosen = find_workload(workload) if workload else None
    document = harness.info(device=device, python=options.pairs(python, "--python"))
    if chosen:
        document["workloads"] = {chosen.name: document["workloads"][chosen.name]}
    if json:
        print(to_json(document), end="")
    else:
        print_info(document, chosen)
