"""Turning the arrays of a NumPy, MATLAB or HDF5 file into series.

An array is (rows,), (rows, channels) or (series, rows, channels), unless --layout says otherwise. One with named fields
is read as a table.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.data import limits
from harness.data.file_search import names_labels
from harness.data.file_source import LabelSource, Source
from harness.data.readers import columns, series_in_rows
from harness.data.readers.array_choice import StoredArray, choose_arrays
from harness.data.readers.rows import ALL_SERIES, Findings, Rows, as_floats
from harness.data.store import blocks
from harness.errors import InputError, listed


def rows_of_arrays(
    path: Path, arrays: Sequence[StoredArray], source: Source, findings: Findings, alike_are_series: bool = False
) -> Iterator[Rows]:
    """Yield the series of those of the file's arrays that are data. `choose_arrays` explains `alike_are_series`."""
    if isinstance(source, LabelSource) and (labels := _label_array(arrays, source.columns)):
        yield Rows(ALL_SERIES, [labels.key], np.asarray(labels.load()[:]).reshape(-1, 1).astype(str).astype(object))
        return
    for joined in choose_arrays(path, arrays, source, findings, alike_are_series):
        name = f"{path}#{'+'.join(array.key for array in joined)}"
        if len(joined) == 1:
            yield from array_rows(joined[0].load(), source, findings, name)
        else:
            yield from _side_by_side(joined, source, name)


def _label_array(arrays: Sequence[StoredArray], wanted: str | None) -> StoredArray | None:
    """Return the one array of this name or, without a name, the one that is called as labels are."""
    found = [array for array in arrays if (names_labels(array.own_name) if wanted is None else array.key == wanted)]
    return found[0] if len(found) == 1 else None


def array_rows(array: Any, source: Source, findings: Findings, name: str) -> Iterator[Rows]:
    """Yield the series of one array, which may be any object that can be sliced as NumPy's are."""
    if (array.dtype.names and array.ndim == 1) or source.series_by:
        yield from _as_table(array, source, findings, name)
        return
    if array.dtype.kind not in "fiub" or not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(
            f"{name} is {array.dtype} of shape {array.shape}. Save real numbers as (rows,), (rows, channels) "
            "or (series, rows, channels)."
        )
    if source.layout == "rows" and array.ndim == 2:
        yield from _each_row(array, source, findings, name)
        return
    if source.layout is None and array.ndim > 1 and array.shape[-1] > array.shape[-2]:
        cure = "--layout rows if each row is a series, or " if array.ndim == 2 else ""
        findings.note(
            f"The last axis of {array.shape} is read as channels, though it is the longer one. "
            f"Pass {cure}--layout channels-first if it is time."
        )
    if array.ndim < 3:
        yield from series_rows(array, source, name)
        return
    each = (series for block in blocks(array) for series in block)
    for number, series in enumerate(each):
        yield from series_rows(series, source, f"{name}#{number}")


def series_rows(series: Any, source: Source, name: str, names: list[str] | None = None) -> Iterator[Rows]:
    """Yield one series. `names` has those of its channels, if they have any."""
    if source.layout == "channels-first" and names is None:
        series = series[:].T
    width = series.shape[1] if series.ndim == 2 else 1
    limits.check_channels(width, name)
    names = names or columns.positional_names(width)
    chosen = columns.select(names, source.columns, name)
    for block in blocks(series):
        values = block.reshape(len(block), width)
        if source.columns is not None:
            values = values[:, chosen]
        yield Rows(name, [names[position] for position in chosen], as_floats(values, source, name))


def _each_row(array: Any, source: Source, findings: Findings, name: str) -> Iterator[Rows]:
    steps = columns.select(columns.positional_names(array.shape[1]), source.columns, name)
    rows_before = 0
    for block in blocks(array):
        yield from series_in_rows.row_series(as_floats(block[:, steps], source, name), rows_before, findings, name)
        rows_before += len(block)


def _side_by_side(arrays: Sequence[StoredArray], source: Source, name: str) -> Iterator[Rows]:
    """Yield one series, whose channels are those of all these arrays."""
    parts = [np.asarray(array.load()[:]) for array in arrays]
    if source.layout == "channels-first":
        parts = [part.T for part in parts]
    if len({len(part) for part in parts}) > 1 or any(part.ndim > 2 or part.dtype.kind not in "fiub" for part in parts):
        raise InputError(
            f"{name}: arrays that + joins must be (rows,) or (rows, channels) of numbers, with the same rows, "
            f"but these are {listed(arrays)}. Put commas between arrays that are series of their own."
        )
    names = []
    for array, part in zip(arrays, parts, strict=True):
        names += [array.key] if part.ndim == 1 else [f"{array.key} {at}" for at in range(part.shape[1])]
    yield from series_rows(np.column_stack([as_floats(part, source, name) for part in parts]), source, name, names)


def _as_table(array: Any, source: Source, findings: Findings, name: str) -> Iterator[Rows]:
    """Return the series of an array whose columns have names, or one of whose columns names the series."""
    import pyarrow as pa

    from harness.data.readers.cells import Chunk
    from harness.data.readers.table import Table

    if array.ndim != (1 if array.dtype.names else 2):
        raise InputError(f"--series-by needs a table of rows by columns, but {name} has the shape {array.shape}.")

    def chunks() -> Iterator[Chunk]:
        row = 1
        for block in blocks(array):
            named = _fields(block) if array.dtype.names else [("", column) for column in block.T]
            cells = [pa.array(column.astype(column.dtype.newbyteorder("="))) for _, column in named]
            yield Chunk([title for title, _ in named], cells, range(row, row + len(block)))
            row += len(block)

    return Table(chunks, source, findings, name).rows()


def _fields(records: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return each column with its name. A field that holds several values, or fields, gives several columns."""
    named = []
    for field in records.dtype.names or ():
        values = records[field].reshape(len(records), -1)
        for at, column in enumerate(values.T):
            title = field if records[field].ndim == 1 else f"{field} {at}"
            if column.dtype.names:
                named += [(f"{title} {inner}", cells) for inner, cells in _fields(column)]
            else:  # what Arrow has no type for is skipped as text is
                named.append((title, column if column.dtype.kind in "fiubUSM" else np.full(len(column), b"")))
    return named
