"""Series of different lengths in one flat array, and the files that back it."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class SeriesStore:
    """Series `i` is `values[offsets[i]:offsets[i + 1]]`: float32, rows by channels, NaN where missing."""

    values: np.ndarray
    offsets: np.ndarray
    columns: list[str]
    names: list[str]
    missing: dict[str, int] = field(default_factory=dict)
    """How many values each column lacked in the files, before any policy was applied."""
    skipped_columns: dict[str, str] = field(default_factory=dict)
    """Why each column that is no channel was left out."""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def series(self, index: int) -> np.ndarray:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def sha256(self) -> str:
        """Of the values as little-endian float32, with one spelling of NaN and of zero."""
        digest = hashlib.sha256()
        for block in blocks(self.values):
            digest.update(np.where(np.isnan(block), np.float32("nan"), block + np.float32(0)).astype("<f4").data)
        return digest.hexdigest()

    def describe(self) -> dict[str, Any]:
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
    """A store over an array of series, rows, channels."""
    count, rows, channels = values.shape
    names = [f"series {index}" for index in range(count)]
    return SeriesStore(values.reshape(-1, channels), np.arange(count + 1) * rows, columns, names)


def blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views of consecutive rows, each small enough to compute on."""
    rows = max(1, BLOCK_BYTES // max(1, array[:1].nbytes))
    for start in range(0, len(array), rows):
        yield array[start : start + rows]


def write_rows(path: Path, parts: Iterable[np.ndarray]) -> None:
    with path.open("wb") as file:
        for part in parts:
            file.write(np.ascontiguousarray(part, np.float32).data)


def map_rows(path: Path, channels: int, writable: bool = False) -> np.ndarray:
    return np.asarray(np.memmap(path, np.float32, "r+" if writable else "r")).reshape(-1, channels)


class _Alias:
    def __init__(self, array: np.ndarray) -> None:
        self.owner = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}


def lend(array: np.ndarray) -> np.ndarray:
    """The same memory, flagged writable: both frameworks would copy a read-only array. It must only be read.

    A copy-on-write mapping would do too, but it counts in full against the process's memory limit.
    """
    return np.asarray(_Alias(np.ascontiguousarray(array)))
