import typer

import harness
from harness.cli import options
from harness.errors import InputError
from harness.files import to_json


@options.reads_files
def data(
    context: typer.Context,
    paths: options.Paths = None,
    data: options.Data = None,
    window: options.Window = None,
    stride: options.Stride = None,
    json: options.Json = False,
) -> None:
    """Show how these files are read."""
    from harness.results.views.data import describe_data, print_data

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
        print_data(document, store, policy=source.missing)
