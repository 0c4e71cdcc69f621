"""The reader of HDF5 files. A dataset is read a block at a time."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from harness.data import limits
from harness.data.file_search import natural_order
from harness.data.file_source import Source
from harness.data.readers.array_choice import StoredArray
from harness.data.readers.arrays import rows_of_arrays
from harness.data.readers.rows import Findings, Rows
from harness.errors import InputError

_PACKING = ("scale_factor", "add_offset", "_FillValue")


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the series of those of the file's datasets that are data."""
    with h5py.File(path, "r") as file:
        keys: list[str] = []
        file.visit(keys.append)
        items = ((key, file[key]) for key in sorted(keys, key=natural_order))
        arrays = [_stored(key, item, path, findings) for key, item in items if isinstance(item, h5py.Dataset)]
        yield from rows_of_arrays(path, arrays, source, findings)


def _stored(key: str, dataset: Any, path: Path, findings: Findings) -> StoredArray:
    try:
        dtype = dataset.dtype
    except (TypeError, ValueError):  # NumPy has no such type
        dtype = np.dtype(object)
    unusable = "not plain numbers" if dtype.kind in "Oc" else None
    shape = (0,) if dataset.shape is None else dataset.shape
    return StoredArray(key, shape, dtype, functools.partial(_values, dataset, path, findings), unusable)


def _values(dataset: Any, path: Path, findings: Findings) -> Any:
    """Return the dataset itself or, if it is packed by the conventions of netCDF, the values that it stands for."""
    limits.check_expansion(path.stat().st_size, dataset.nbytes, path)
    properties = dataset.id.get_create_plist()
    for number, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            compression = name.decode(errors="replace") or number
            raise InputError(f"{path} is compressed with {compression}, which h5py lacks. Save it with gzip or none.")
    packing = [name for name in _PACKING if name in dataset.attrs]
    if not packing or dataset.dtype.kind not in "fiu":
        return dataset
    findings.note(f"Applied the {' and '.join(packing)} of {dataset.name}.")
    stored = dataset[()]
    values = stored * np.float64(dataset.attrs.get("scale_factor", 1)) + dataset.attrs.get("add_offset", 0)
    return np.where(stored == dataset.attrs.get("_FillValue", np.nan), np.nan, values)
