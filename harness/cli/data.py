"""The command `twinbench data`."""

import typer

import harness
from harness.cli import help_text, options
from harness.errors import InputError
from harness.files import to_json

EPILOG = help_text.epilog([help_text.SERIES], ["twinbench data series.csv --window 100"], help_text.WITH_YOUR_SERIES)


@options.reads_files
def data(
    context: typer.Context,
    paths: options.Paths = None,
    data: options.Data = None,
    window: options.Window = None,
    stride: options.Stride = None,
    json: options.Json = False,
) -> None:
    """Show how your data files are read.

    This lists the series, each channel's range, the missing values and the skipped columns, and with --window counts
    the examples. It reads CSV and other text tables, spreadsheets, Parquet, NumPy, MATLAB, HDF5, ARFF, .ts, WAV, FLAC
    and EDF files. All commands read files with the same options.
    """
    from harness.results.views.data import data_page, describe_data

    if not (paths or data):
        raise InputError("Name the data to read: twinbench data PATH...")
    if stride is not None and window is None:
        raise InputError("--stride is the step between windows. Pass --window too.")
    source = options.source_of([*(paths or ()), *(data or ())], context.params)
    assert source is not None
    store = harness.read_data(source)
    document = describe_data(store, window, stride)
    if json:
        print(to_json(document), end="")
    else:
        data_page(document, store, missing_handled=source.missing is not None).print()
