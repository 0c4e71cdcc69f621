"""The reader of `.npy` and `.npz` files.

An array is (rows,), (rows, channels) or (series, rows, channels). One with named fields is read as a table.
"""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns
from harness.data.readers.rows import Findings, Rows, as_float32
from harness.data.store import blocks
from harness.errors import InputError


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the series of each array in the file."""
    for name, array in _arrays(path, findings):
        if (array.dtype.names and array.ndim == 1) or source.series_by:
            yield from _as_table(name, array, source, findings)
        else:
            yield from _as_series(name, array, source)


def _as_series(name: str, array: np.ndarray, source: Source) -> Iterator[Rows]:
    if array.dtype.kind not in "fiub" or not 1 <= array.ndim <= 3 or not array.size:
        raise InputError(
            f"{name} is {array.dtype} of shape {array.shape}. Save real numbers as (rows,), (rows, channels) "
            "or (series, rows, channels)."
        )
    stack = array if array.ndim == 3 else array.reshape(1, len(array), -1)
    limits.check_channels(stack.shape[2], name)
    chosen = columns.select(columns.positional_names(stack.shape[2]), source.columns, name)
    column_names = [str(position) for position in chosen]
    for index, series in enumerate(stack):
        series_name = f"{name}#{index}" if array.ndim == 3 else name
        for block in blocks(series):
            values = block if source.columns is None else block[:, chosen]
            yield Rows(series_name, column_names, as_float32(values, source, name))


def _arrays(path: Path, findings: Findings) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the values of each array in the file that may be a series."""
    with path.open("rb") as file:
        magic = file.read(6)
    if not magic.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError("it does not start as a NumPy file does")
    try:
        if not magic.startswith(b"PK"):
            yield str(path), np.asarray(np.load(path, mmap_mode="r"))
            return
        with zipfile.ZipFile(path) as members:
            limits.check_expansion(path.stat().st_size, sum(item.file_size for item in members.infolist()), path)
        with np.load(path) as archive:
            for key in archive.files:
                array = np.asarray(archive[key])
                if array.ndim == 0 or array.dtype.kind in "USM":
                    findings.note(f"Skipped the array '{key}', which is no series of numbers.")
                else:
                    yield f"{path}#{key}", array
    except ValueError as error:
        if "object" not in str(error).lower():  # NumPy has no error class for refusing a pickle
            raise
        raise InputError(
            f"{path} holds pickled Python objects, which are never loaded. "
            "Save each series as an array of numbers: np.savez(path, *series)."
        ) from None


def _as_table(name: str, array: np.ndarray, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the series of an array whose columns have names, or one of whose columns names the series."""
    import pyarrow as pa

    from harness.data.readers.table import Chunk, table_rows

    if array.ndim != (1 if array.dtype.names else 2):
        raise InputError(f"--series-by needs a table of rows by columns, but {name} has the shape {array.shape}.")

    def chunks() -> Iterator[Chunk]:
        row = 1
        for block in blocks(array):
            if array.dtype.names:
                header = list(array.dtype.names)
                parts = [block[field] for field in header]
            else:
                header = [""] * block.shape[1]
                parts = list(block.T)
            yield Chunk(header, [pa.array(part) for part in parts], range(row, row + len(block)))
            row += len(block)

    return table_rows(chunks(), source, findings, name)
