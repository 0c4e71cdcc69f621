from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.files import to_json


@options.reads_files
def compare(
    context: typer.Context,
    workload: Annotated[
        str, typer.Argument(help="One of 'twinbench info', or your torch model: FILE.py:FACTORY.")
    ] = "frae",
    arms: Annotated[str | None, typer.Option(metavar="A,B", help="Such as tf:graph,torch:eager.")] = None,
    data: options.Data = None,
    labels: options.Labels = None,
    window: options.Window = None,
    stride: options.Stride = None,
    batch_size: options.BatchSize = None,
    augment: options.Augment = None,
    set_: options.Set = None,
    seed: options.Seed = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
    precision: Annotated[str, typer.Option(metavar="float32|tf32|bf16", help="For both frameworks.")] = "float32",
    loss: Annotated[
        str | None, typer.Option(metavar="mse|l1|cross-entropy|bce", help="For your own model.  [default: mse]")
    ] = None,
    framework: options.Framework = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also save each framework's own trace.")] = False,
    steps: options.Steps = None,
    rounds: Annotated[int, typer.Option(metavar="N", help="Timed processes for each arm.")] = 5,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="The limit for all timing rounds.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="One short round: figures, but no verdict.")] = False,
    target_loss: Annotated[
        float | None, typer.Option(metavar="X", help="Also time training to this validation loss.")
    ] = None,
    max_epochs: Annotated[int, typer.Option(metavar="N", help="Where --target-loss gives up.")] = 50,
    timeout: options.Timeout = 900,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Prove that the arms do the same work, then time them."""
    from harness.results.views.compare import print_comparison
    from harness.results.views.terminal import say

    with live_progress() as progress:
        result = harness.compare(
            workload,
            data=options.source_of(data, context.params),
            settings=options.settings_of(context.params),
            arms=arms,
            device=device,
            threads=threads,
            precision=precision,
            loss=loss,
            framework=framework,
            profile=profile,
            steps=steps,
            rounds=rounds,
            budget=budget,
            quick=quick,
            target_loss=target_loss,
            max_epochs=max_epochs,
            timeout=timeout,
            python=options.pairs(python, "--python"),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(result.to_dict()), end="")
        for arm in result.arms:
            if arm.reason:
                say(f"{arm.id}, {arm.status}: {arm.reason}", error=True)
    else:
        print_comparison(result, steps)
    say(error=True)
    say(f"Saved {result.folder}/result.json and report.html", error=True)
    raise typer.Exit(options.INTERRUPTED if result.interrupted else int(not result.succeeded))
