"""Reading arrays and DataFrames as the readers read files, with the same options."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from harness.data.file_source import Source
from harness.data.readers.arrays import array_rows, series_rows
from harness.data.readers.rows import Findings, Rows
from harness.data.store import SeriesStore
from harness.errors import InputError

_ACCEPTED = "Pass a path, a Source, an array, a DataFrame, or a list of arrays or DataFrames."


def read_objects(data: Any, source: Source, findings: Findings) -> Iterator[tuple[str, Iterator[Rows]]]:
    """Yield the name and the rows of the data or, if it is a list, of each of its items."""
    if isinstance(data, SeriesStore):
        for number, name in enumerate(data.names):
            yield name, series_rows(data.series(number), source, name, data.columns)
        return
    if not isinstance(data, list | tuple) or _is_nested_numbers(data):
        yield "the data", _rows_of(data, source, findings, "the data")
        return
    if not data:
        raise InputError(f"The list of series is empty. {_ACCEPTED}")
    each = dataclasses.replace(source, layout=source.layout or "columns")  # a short series is no sign of another layout
    for number, item in enumerate(data):
        yield f"series {number}", _rows_of(item, each, findings, f"series {number}")


def as_numpy(values: Any) -> np.ndarray:
    """Return an array, a tensor of either framework or nested lists as a NumPy array. Masked values become NaN."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
    if np.ma.is_masked(values):
        return np.asarray(values.astype(np.float64).filled(np.nan))
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _is_nested_numbers(items: list[Any] | tuple[Any, ...]) -> bool:
    """Return whether the list is one array that is written out in Python, and no list of series."""
    if all(isinstance(item, list | tuple) for item in items):
        return len({len(item) for item in items}) == 1
    return all(np.isscalar(item) for item in items)


def _rows_of(data: Any, source: Source, findings: Findings, name: str) -> Iterator[Rows]:
    if hasattr(data, "to_frame"):  # one column, which keeps its name so
        data = data.to_frame()
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return _table_rows(data, source, findings, name)
    try:
        array = as_numpy(data)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read {name} as an array ({str(error).rstrip('.')}). {_ACCEPTED}") from None
    if not array.ndim:
        raise InputError(f"Cannot read {name}, which is a {type(data).__name__}. {_ACCEPTED}")
    return array_rows(array, source, findings, name)


def _table_rows(frame: Any, source: Source, findings: Findings, name: str) -> Iterator[Rows]:
    """Return the rows of a table of pandas, Polars or Arrow, or of a dict of columns. An index is not read."""
    import pyarrow as pa

    from harness.data.readers.parquet import chunk_of
    from harness.data.readers.table import Table

    try:
        table = pa.Table.from_pandas(frame, preserve_index=False) if hasattr(frame, "iloc") else pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {name} as a table ({error}). Give each column its own name, one type and the same length."
        ) from None
    for position, column in enumerate(table.columns):  # Arrow computes little on the views in which Polars holds text
        if pa.types.is_dictionary(column.type) and column.type.value_type == pa.string_view():
            column = column.cast(pa.dictionary(column.type.index_type, pa.string()))
        elif column.type == pa.string_view():
            column = column.cast(pa.string())
        table = table.set_column(position, table.column_names[position], column)
    chunks = [chunk_of(batch, 1) for batch in table.combine_chunks().to_batches() if batch.num_rows]
    return Table(lambda: iter(chunks), source, findings, name).rows()
