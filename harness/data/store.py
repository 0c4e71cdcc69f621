"""`SeriesStore`, which holds series of different lengths in one flat array, and helpers for such arrays."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.files import naming_a_full_disk
from harness.scratch import scratch_folder

BLOCK_BYTES = 16 * 2**20
LARGE_BYTES = 32 * 2**20
"""From this size on, values are kept in a file and not in memory."""


@dataclass(frozen=True)
class SeriesStore:
    """Series of different lengths. Series `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    """All rows by channels, as float32, with NaN where a value is missing."""
    offsets: np.ndarray
    columns: list[str]
    """The name of each channel."""
    names: list[str]
    """The name of each series."""
    missing: dict[str, int] = field(default_factory=dict)
    """How many values each column lacked in the files, before any policy was applied."""
    skipped_columns: dict[str, str] = field(default_factory=dict)
    """Why each column that is no channel was left out."""
    notes: list[str] = field(default_factory=list)
    """What was decided while reading, in sentences for the user."""
    labels: list[str] | None = None
    """The label of each series, if the source named a table of labels."""

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def series(self, index: int) -> np.ndarray:
        """Return a view of one series, as rows by channels."""
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        """The number of rows in each series."""
        return np.diff(self.offsets)

    def sha256(self) -> str:
        """Return a hash of the values as little-endian float32. All NaNs hash alike, and so do 0 and -0."""
        digest = hashlib.sha256()
        for block in blocks(self.values):
            digest.update(np.where(np.isnan(block), np.float32("nan"), block + np.float32(0)).astype("<f4").data)
        return digest.hexdigest()

    def _repr_html_(self) -> str:
        # Only a notebook calls this, so it is the one place where this layer may look up at a view.
        from harness.results.views.data import store_page

        return store_page(self).html()

    def describe(self) -> dict[str, Any]:
        """Return the summary of the data that `twinbench data` shows and a result keeps."""
        lengths = self.lengths
        return {
            "series": len(self),
            "rows": len(self.values),
            "channels": len(self.columns),
            "columns": self.columns,
            "skipped_columns": list(self.skipped_columns),
            "skip_reasons": self.skipped_columns,
            "missing": sum(self.missing.values()),
            "missing_by_column": self.missing,
            "shortest": int(lengths.min()),
            "longest": int(lengths.max()),
            "sha256": self.sha256(),
            "notes": list(self.notes),
        }


def equal_series(values: np.ndarray, columns: list[str]) -> SeriesStore:
    """Return a store over an array of shape (series, rows, channels)."""
    count, rows, channels = values.shape
    names = [f"series {index}" for index in range(count)]
    return SeriesStore(values.reshape(-1, channels), np.arange(count + 1) * rows, columns, names)


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield views of consecutive rows, each of about `BLOCK_BYTES`, so that temporary arrays stay small."""
    rows = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        yield array[start : start + rows]


def write_rows(path: Path, parts: Iterable[np.ndarray]) -> None:
    """Write the parts one after another as raw float32, for `map_rows` to open."""
    with naming_a_full_disk(path), path.open("wb") as file:
        for part in parts:
            file.write(np.ascontiguousarray(part, np.float32).data)


def held_rows(parts: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Return the parts as one float32 array of this shape. A large one is mapped from a file that has no name."""
    if 4 * shape[0] * shape[1] < LARGE_BYTES:
        return np.concatenate(list(parts), dtype=np.float32)
    with scratch_folder() as scratch:
        write_rows(scratch / "rows", parts)
        return map_rows(scratch / "rows", shape[1])


def map_rows(path: Path, channels: int, writable: bool = False) -> np.ndarray:
    """Return a file of raw float32 as a memory-mapped array of rows by channels."""
    return np.asarray(np.memmap(path, np.float32, "r+" if writable else "r")).reshape(-1, channels)


class _WritableAlias:
    """Offers an array's memory to NumPy without its read-only flag, and keeps the array alive."""

    def __init__(self, array: np.ndarray) -> None:
        self.owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def writable_view(array: np.ndarray) -> np.ndarray:
    """Return the same memory flagged as writable, since both frameworks would copy a read-only array.

    The result must still only be read. A copy-on-write mapping would do too, but it counts in full against the
    process's memory limit.
    """
    return np.asarray(_WritableAlias(np.ascontiguousarray(array)))
