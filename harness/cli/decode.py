"""The command `twinbench decode`."""

from pathlib import Path
from typing import Annotated

import typer

import harness
from harness.cli import encode, help_text, options
from harness.cli.progress import live_progress
from harness.data.limits import CHUNK_FRAMES
from harness.errors import InputError
from harness.files import to_json

EPILOG = help_text.epilog(
    [help_text.SERIES, help_text.CODEC],
    [*encode.EXAMPLE, "twinbench decode codec encoded --out decoded"],
    help_text.WITH_YOUR_SERIES,
)


def decode(
    checkpoint: options.Codec,
    indices: Annotated[
        Path | None,
        typer.Argument(help="The folder or file that 'twinbench encode' wrote, or a .npy file of one series' indices."),
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Another way to name the indices.")] = None,
    framework: options.CodecFramework = None,
    chunk: options.Chunk = CHUNK_FRAMES,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Rebuild time series that 'twinbench encode' compressed.

    This needs only the indices and the codec that wrote them. It writes decoded.csv, in the data's own units.
    """
    from harness.results.views.codec import decode_page

    interpreters = options.pairs(python, "--python")
    paths = [path for path in (indices, data) if path is not None]
    if len(paths) != 1:
        raise InputError("Name one file of indices: twinbench decode CHECKPOINT INDICES")
    with live_progress() as progress:
        report = harness.decode(
            checkpoint,
            paths[0],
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
        decode_page(report).print()
