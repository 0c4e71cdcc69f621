from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.cli.progress import live_progress
from harness.data.limits import CHUNK_FRAMES
from harness.errors import InputError
from harness.files import to_json

Checkpoint = Annotated[Path, typer.Argument(help="A FRAE with a codebook: a training folder or a .safetensors file.")]
Framework = Annotated[str | None, typer.Option(metavar="tf|torch", help="[default: the one that trained it]")]
Chunk = Annotated[int, typer.Option(metavar="FRAMES", help="Frames in each call; 1 goes frame by frame.")]


@options.reads_files
def encode(
    context: typer.Context,
    checkpoint: Checkpoint,
    paths: options.Paths = None,
    data: options.Data = None,
    framework: Framework = None,
    chunk: Chunk = CHUNK_FRAMES,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Turn series into one codebook index for each frame."""
    from harness.results.views.terminal import say
    from harness.results.views.train import print_codec

    source = options.source_of([*(paths or ()), *(data or ())], context.params)
    if source is None:
        raise InputError("Name the series to encode with --data.")
    interpreters = options.pairs(python, "--python")
    with live_progress() as progress:
        report = harness.encode(
            checkpoint,
            source,
            framework=framework,
            chunk=chunk,
            python=interpreters,
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(report), end="")
        return
    say(f"Encoded {report['frames']:,} frames of {report['series']:,} series into {report['file']}", "bold")
    for note in report["notes"]:
        say(f"  {note}")
    print_codec(report)


def decode(
    checkpoint: Checkpoint,
    indices: Annotated[Path | None, typer.Argument(help="What 'twinbench encode' wrote, or a .npy of indices.")] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="The same as INDICES.")] = None,
    framework: Framework = None,
    chunk: Chunk = CHUNK_FRAMES,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Rebuild series from their indices alone."""
    from harness.results.views.terminal import say

    path, interpreters = indices or data, options.pairs(python, "--python")
    if path is None or (indices and data):
        raise InputError("Name one file of indices: twinbench decode CHECKPOINT INDICES")
    with live_progress() as progress:
        report = harness.decode(
            checkpoint,
            path,
            framework=framework,
            chunk=chunk,
            python=interpreters,
            out=out,
            overwrite=overwrite,
            progress=progress,
        )
    if json:
        print(to_json(report), end="")
    else:
        say(f"Decoded {report['frames']:,} frames of {report['series']:,} series into {report['file']}", "bold")
