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
        Path, typer.Argument(help="A checkpoint or its folder; or an earlier port's .keras or .pt file.")
    ],
    to: Annotated[str, typer.Option(metavar="LIST", help="The formats to write.")] = "keras,tflite,onnx,torch",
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
    """Write a trained model as Keras, TFLite, ONNX and torch files, each verified."""
    from harness.results.port_view import print_port, problems
    from harness.results.terminal import say

    with live_progress() as progress:
        report = harness.port(
            source,
            to=to,
            data=options.source_of(data, context.params),
            quantize=quantize,
            onnx_exporter=onnx_exporter,
            timeout=timeout,
            python=options.pairs(python, "--python"),
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(report), end="")
    else:
        print_port(report)
    for line in problems(report):
        say(line, "red", error=True)
    raise typer.Exit(int(not report["passed"]))
