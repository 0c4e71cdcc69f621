"""The reader of MATLAB's `.mat` files, in the old formats and in that of version 7.3, which is HDF5."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
from scipy.io.matlab import MatReadError

from harness.data.file_search import natural_order
from harness.data.file_source import Source
from harness.data.readers.array_choice import StoredArray
from harness.data.readers.arrays import rows_of_arrays
from harness.data.readers.rows import Findings, Rows

# In the place of an object, the file has a few numbers that point to it. This is the first.
_OBJECT_MARK = 0xDD000000


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the series of those of the file's arrays that are data, also inside structs and cells."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about objects, which are listed as skipped
            variables = pymatreader.read_mat(path, ignore_fields=["#subsystem#"])
    except (MatReadError, TypeError, IndexError, KeyError, RuntimeError) as error:
        raise ValueError(str(error)) from None
    own = {name: value for name, value in variables.items() if not name.startswith("__")}
    return rows_of_arrays(path, list(_arrays_in(own, "")), source, findings)


def _arrays_in(value: Any, key: str) -> Iterator[StoredArray]:
    """Yield the arrays in a variable. A struct is a dict here, and a cell is a list."""
    if isinstance(value, dict):
        for field in sorted(value, key=natural_order):
            yield from _arrays_in(value[field], f"{key}/{field}" if key else field)
    elif isinstance(value, list) and not all(map(np.isscalar, value)):
        for number, item in enumerate(value, 1):
            yield from _arrays_in(item, f"{key}/{number}")
    else:
        array = np.asarray(value)
        yield StoredArray(key, array.shape, array.dtype, lambda: array, _why_unusable(array))


def _why_unusable(array: np.ndarray) -> str | None:
    is_pointer = array.dtype == np.uint32 and array.size and array.flat[0] == _OBJECT_MARK
    if is_pointer or array.dtype.kind in "OV":
        return "a table, sparse matrix or other object"
    return "complex" if array.dtype.kind == "c" else None
