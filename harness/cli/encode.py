"""The command `twinbench encode`."""

import typer

import harness
from harness.cli import help_text, options
from harness.cli.progress import live_progress
from harness.data.limits import CHUNK_FRAMES
from harness.errors import InputError
from harness.files import to_json

EXAMPLE = [
    "twinbench train frae --data series.csv --set codebook_size=16 --out codec",
    "twinbench encode codec series.csv --out encoded",
]
EPILOG = help_text.epilog([help_text.SERIES, help_text.CODEC], EXAMPLE, help_text.WITH_YOUR_SERIES)


@options.reads_files
def encode(
    context: typer.Context,
    checkpoint: options.Codec,
    paths: options.Paths = None,
    data: options.Data = None,
    inherit: options.Inherit = True,
    framework: options.CodecFramework = None,
    chunk: options.Chunk = CHUNK_FRAMES,
    python: options.Python = None,
    out: options.Out = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
) -> None:
    """Compress time series with a trained autoencoder.

    This chooses one codebook index for each frame, and writes them entropy-coded as compressed.twb and plainly as
    indices.npz. It reports the bytes and the distortion. 'twinbench decode' rebuilds the series from either file.
    """
    from harness.results.views.codec import encode_page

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
    else:
        encode_page(report).print()
