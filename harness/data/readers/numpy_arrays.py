"""The reader of `.npy` and `.npz` files."""

import functools
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers.array_choice import StoredArray
from harness.data.readers.arrays import array_rows, rows_of_arrays
from harness.data.readers.rows import Findings, Rows
from harness.errors import InputError

_SMALL_BYTES = 2**16  # a larger file is mapped


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the series of the file's array, or of those in its archive that are data."""
    with open(path, "rb", buffering=0) as file:
        start = file.read(_SMALL_BYTES)
    if not start.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError("it does not start as a NumPy file does")
    try:
        if start.startswith(b"PK"):
            with np.load(path) as archive:
                yield from rows_of_arrays(path, _members(archive, path), source, findings, alike_are_series=True)
        elif len(start) < _SMALL_BYTES:
            yield from array_rows(np.lib.format.read_array(io.BytesIO(start)), source, findings, str(path))
        else:
            yield from array_rows(np.asarray(np.load(path, mmap_mode="r")), source, findings, str(path))
    except ValueError as error:
        if "object" not in str(error).lower():  # NumPy has no error class for refusing a pickle
            raise
        raise InputError(
            f"{path} holds pickled Python objects, which are never loaded. "
            "Save each series as an array of numbers: np.savez(path, *series)."
        ) from None


def _members(archive: Any, path: Path) -> list[StoredArray]:
    """Return the archive's arrays, of which only the headers are read."""
    members: zipfile.ZipFile = archive.zip
    limits.check_expansion(path.stat().st_size, sum(item.file_size for item in members.infolist()), path)
    arrays = []
    for name in filter(lambda name: name.endswith(".npy"), members.namelist()):
        with members.open(name) as member:
            major, _ = np.lib.format.read_magic(member)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            shape, _, dtype = read_header(member)
        key = name.removesuffix(".npy")
        arrays.append(StoredArray(key, shape, dtype, functools.partial(archive.__getitem__, key)))
    return arrays
