"""The command `twinbench train`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import help_text, options
from harness.cli.progress import live_progress
from harness.files import to_json
from harness.results.statuses import TrainingStatus

EXAMPLE = "twinbench train lstm-ae --epochs 2 --out run"
EPILOG = help_text.epilog(
    [help_text.ARM, help_text.WORKLOAD, help_text.CODEC],
    [EXAMPLE, "twinbench train --resume run --arm tf:graph --epochs 3"],
)


@options.reads_files
def train(
    context: typer.Context,
    workload: Annotated[
        str | None, typer.Argument(help="The workload to train. It is not needed with --resume.")
    ] = None,
    arm: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The arm to train with.  [default: torch:eager; for frae on cpu, torch:fused unless it searches; "
            "with --resume, that run's]",
        ),
    ] = None,
    epochs: Annotated[int, typer.Option(metavar="N", help="Epochs in total, counting those of a resumed run.")] = 10,
    patience: Annotated[
        int, typer.Option(metavar="N", help="Stop after N epochs without a better loss. 0 turns this off.")
    ] = 10,
    resume: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Continue the run in this folder, in either framework.")
    ] = None,
    data: options.Data = None,
    labels: options.Labels = None,
    inherit: options.Inherit = True,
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
    """Train a built-in model to a checkpoint that both frameworks read.

    This writes the last and the best checkpoint, history.json and a picture of the losses. Without --data, it trains
    on synthetic data. With --set codebook_size=64, frae is trained for 'twinbench encode', beside two baselines;
    several sizes, such as 16,64,256, give a plot of distortion against rate.
    """
    from harness.results.views.terminal import say
    from harness.results.views.train import failure_message, training_page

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
        training_page(report, with_failure=False).print()
    if message := failure_message(report):
        say(message, "red", error=True)
        raise typer.Exit(options.INTERRUPTED if report["status"] == TrainingStatus.INTERRUPTED else 1)
