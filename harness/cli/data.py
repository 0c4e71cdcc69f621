from typing import Annotated

import typer

import harness
from harness.cli import options
from harness.errors import InputError
from harness.files import to_json


def data(
    context: typer.Context,
    paths: Annotated[list[str] | None, typer.Argument(help="Files, folders or globs.", show_default=False)] = None,
    data: options.Data = None,
    columns: options.Columns = None,
    window: options.Window = None,
    stride: options.Stride = None,
    series_by: options.SeriesBy = None,
    missing: options.Missing = None,
    na: options.Na = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    skip_rows: options.SkipRows = 0,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    json: options.Json = False,
) -> None:
    """Show how these files are read."""
    from harness.results.data_view import describe_data, print_data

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
        print_data(document, store, policy=missing)
