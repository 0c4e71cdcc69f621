from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.files import to_json


@options.reads_files
def port(
    context: typer.Context,
    source: Annotated[
        Path,
        typer.Argument(help="A checkpoint or its folder, an earlier port's .keras or .pt file, or FILE.py:FACTORY."),
    ],
    to: Annotated[
        str | None, typer.Option(metavar="LIST", help="[default: keras,tflite,onnx,torch; for a factory keras,tflite]")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="CKPT", help="Weights to load into the factory's model.")
    ] = None,
    weights_key: Annotated[str | None, typer.Option(metavar="KEY", help="Which, if the file has several sets.")] = None,
    allow_pickle: Annotated[
        bool, typer.Option("--allow-pickle", help="Let --weights run the code that it holds.")
    ] = False,
    dynamic: Annotated[
        list[str] | None, typer.Option(metavar="[batch,time]", help="Axes to leave free; also INPUT:AXIS.")
    ] = None,
    into: Annotated[
        str | None, typer.Option(metavar="FILE.py:FACTORY", help="Fill your hand-written model in the other framework.")
    ] = None,
    framework: options.Framework = None,
    data: options.Data = None,
    labels: options.Labels = None,
    quantize: Annotated[
        str | None, typer.Option(metavar="float16|dynamic|int8", help="Quantise the TFLite model.")
    ] = None,
    onnx_exporter: Annotated[
        str | None, typer.Option(metavar="tf|torch", help="tf2onnx or torch's own.  [default: the source's]")
    ] = None,
    timeout: options.Timeout = 900,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Write a trained model, ours or yours, as Keras, TFLite, ONNX and torch files, each verified."""
    from harness.results.views.port import port_page, problems
    from harness.results.views.terminal import say

    with live_progress() as progress:
        report = harness.port(
            source,
            to=to,
            data=options.source_of(data, context.params),
            quantize=quantize,
            onnx_exporter=onnx_exporter,
            weights=weights,
            weights_key=weights_key,
            allow_pickle=allow_pickle,
            dynamic=dynamic or (),
            into=into,
            framework=framework,
            timeout=timeout,
            python=options.pairs(python, "--python"),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(report), end="")
    else:
        port_page(report).print()
    for line in problems(report):
        say(line, "red", error=True)
    raise typer.Exit(int(not report["passed"]))
