"""The command `twinbench port`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import help_text, options, train
from harness.cli.progress import live_progress
from harness.files import to_json

EPILOG = help_text.epilog([help_text.FACTORY], [train.EXAMPLE, "twinbench port run --to keras,tflite --out ported"])


@options.reads_files
def port(
    context: typer.Context,
    source: Annotated[
        Path,
        typer.Argument(
            help="The model: a factory, a saved Keras model, a folder or checkpoint from 'twinbench train', "
            "or the .pt file of its port."
        ),
    ],
    to: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="The formats to write, from keras,tflite,onnx,torch.  "
            "[default: all; for your own model, tflite and the other framework]",
        ),
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A file of weights to load into the factory's model.")
    ] = None,
    weights_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="The set to load if --weights has several, such as model or ema.")
    ] = None,
    allow_pickle: Annotated[
        bool,
        typer.Option(
            "--allow-pickle",
            help="Load pickled objects in --weights, or a Lambda in a Keras file. These can run any code.",
        ),
    ] = False,
    dynamic: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[batch,time]",
            help="The axes of your model's inputs that may have any size: batch, time, or INPUT:AXIS such as x:2. "
            "Without a list, batch and time.",
        ),
    ] = None,
    into: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FACTORY",
            help="Copy the weights into this model, which you wrote by hand in the other framework. "
            "If the source is a ported model.keras, name the torch model that it came from.",
        ),
    ] = None,
    check: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Convert nothing, but verify this .tflite or .onnx file from any converter."),
    ] = None,
    ops: Annotated[
        Path | None, typer.Option(metavar="FILE.py", help="Your own Keras forms for ops or modules that have none.")
    ] = None,
    framework: options.Framework = None,
    data: options.Data = None,
    labels: options.Labels = None,
    inherit: options.Inherit = True,
    quantize: Annotated[
        str | None,
        typer.Option(
            metavar="MODE",
            help="Store the TFLite model's weights in 16 bits (float16) or 8 bits (dynamic), compute its layers in 8 "
            "bits (int8), or use integers throughout (int8-full, or int16x8 for a sensitive model).",
        ),
    ] = None,
    keep_float: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Spare these layers from --quantize, such as head or 'blocks.*.norm'."),
    ] = None,
    max_error: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Spare the fewest layers with which no channel's error exceeds this, such as 5%."
        ),
    ] = None,
    stream: Annotated[
        bool,
        typer.Option("--stream", help="Also write a file that takes one frame and a state, if the model is causal."),
    ] = False,
    chunk: Annotated[
        int | None,
        typer.Option(metavar="N", help="The frames in one call of the stream.  [default: as few as its strides allow]"),
    ] = None,
    channels_last: Annotated[
        bool, typer.Option("--channels-last", help="Take a torch model's images as (batch, height, width, channels).")
    ] = False,
    onnx_exporter: Annotated[
        str | None,
        typer.Option(
            metavar="tf|torch",
            help="Write ONNX with tf2onnx (tf), or with torch's own exporter.  "
            "[default: the checkpoint's framework; for a factory, tf]",
        ),
    ] = None,
    timeout: options.Timeout = 900,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Convert a model to Keras, TFLite, ONNX or torch, and verify it.

    Each file is run in its own runtime and compared with the source, on --data, random inputs and hard ones. If any
    file is wrong, none is written, and the command exits with 1.
    """
    from harness.results.views.port import port_page, problems
    from harness.results.views.terminal import say

    with live_progress() as progress:
        report = harness.port(
            source,
            to=to,
            data=options.source_of(data, context.params),
            quantize=quantize,
            keep_float=keep_float or (),
            max_error=max_error,
            stream=stream,
            chunk=chunk,
            channels_last=channels_last,
            onnx_exporter=onnx_exporter,
            weights=weights,
            weights_key=weights_key,
            allow_pickle=allow_pickle,
            dynamic=dynamic or (),
            into=into,
            check=check,
            ops=ops,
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
    if not report["passed"]:
        raise typer.Exit(1)
