from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.files import to_json


@options.reads_files
def train(
    context: typer.Context,
    workload: Annotated[str | None, typer.Argument(help="What to train; with --resume, the checkpoint knows.")] = None,
    arm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=("[default: the resumed run's; torch:fused for frae on cpu, else torch:eager]")
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(metavar="N", help="Epochs in total, counting those of a resumed run.")] = 10,
    patience: Annotated[
        int, typer.Option(metavar="N", help="Stop after N epochs without a better loss; 0: never.")
    ] = 10,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Go on with this run, in either framework.")
    ] = None,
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
    timeout: options.Timeout = None,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Train one arm to a checkpoint that both frameworks read."""
    from harness.results.views.terminal import say
    from harness.results.views.train import ending_message, print_training

    with live_progress() as progress:
        report = harness.train(
            workload,
            arm=arm,
            epochs=epochs,
            patience=patience,
            resume=resume,
            data=options.source_of(data, context.params),
            settings=options.settings_of(context.params),
            device=device,
            threads=threads,
            timeout=timeout,
            python=options.pairs(python, "--python"),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(report), end="")
    else:
        print_training(report)
    if message := ending_message(report):
        say(message, "red", error=True)
        raise typer.Exit(options.INTERRUPTED if report["status"] == "interrupted" else 1)
