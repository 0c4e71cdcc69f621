"""Which of a file's arrays are data: those that --array names, or else all but labels, times and settings."""

import fnmatch
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.file_search import names_labels
from harness.data.file_source import Source
from harness.data.readers import columns
from harness.data.readers.rows import Findings
from harness.errors import InputError, listed, unknown_name

_LISTED_ARRAYS = 12


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array in a file, whose values are read only if it is chosen."""

    key: str
    """Its name, with a slash after each group, struct or cell that holds it."""
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]
    unusable: str | None = None
    """What it is, if the file's reader knows that it can be no series."""

    def __str__(self) -> str:
        return f"{self.key} {self.shape}"

    @property
    def own_name(self) -> str:
        """Its name without its groups. An item of a cell has only a number, and goes by the cell's name."""
        return re.sub(r"(/[0-9]+)+$", "", self.key).rpartition("/")[2]

    @property
    def family(self) -> str:
        """Its name without numbers, which `trial1` and `trial2` share."""
        return re.sub(r"[0-9]+", "", self.key)

    @property
    def rank(self) -> int:
        """How many axes it has. A table has two, and one column has one."""
        return 2 if self.dtype.names else sum(size > 1 for size in self.shape)


def choose_arrays(
    path: Path, arrays: Sequence[StoredArray], source: Source, findings: Findings, alike_are_series: bool
) -> list[list[StoredArray]]:
    """Return the arrays to read. Those in one inner list are to be joined as channels.

    Several arrays are read unasked only if their names differ in nothing but numbers, since `acc` and `gyro` are no
    two series of one kind. With `alike_are_series`, equal channels are enough: `np.savez` is the usual way to save
    series of different lengths.
    """
    if source.array is not None:
        return _named(path, arrays, source.array)
    usable = [array for array in arrays if not _why_unusable(array)]
    beside = _companions(usable)
    skipped = defaultdict(list)
    for array in arrays:
        if reason := _why_unusable(array) or beside.get(array):
            skipped[reason].append(array.key)
    data = [array for array in usable if array not in beside]
    if not data:
        found = "; ".join(f"{listed(keys)} ({reason})" for reason, keys in skipped.items()) or "nothing"
        raise InputError(f"{path} holds no array of real numbers. It holds: {found}. Save the series as plain arrays.")
    is_one_family = len({array.family for array in data}) == 1
    if not (is_one_family or alike_are_series):
        raise InputError(
            f"{path} holds several arrays: {listed(data, _LISTED_ARRAYS)}. Choose with --array: one name, "
            "A+B to join arrays as channels, or A,B or a pattern with * for a series from each."
        )
    for reason, keys in skipped.items():
        findings.note(f"Skipped arrays: {listed(keys)} ({reason}). --array chooses.")
    if len(data) > 1 and len({array.shape for array in data}) == 1 and data[0].rank < 3:
        findings.note(
            f"Each of {listed(array.key for array in data)} is read as a series. "
            f"If they are channels, pass --array {data[0].key}+{data[1].key} and so on."
        )
    return [[array] for array in data]


def _why_unusable(array: StoredArray) -> str | None:
    if array.unusable:
        return array.unusable
    if math.prod(array.shape) == 0:
        return "empty"
    if array.dtype.kind in "USM":
        return "not numbers"
    return "a single value" if math.prod(array.shape) == 1 and not array.dtype.names else None


def _companions(arrays: Sequence[StoredArray]) -> dict[StoredArray, str]:
    """Return the arrays that only describe the others, each with what it seems to be."""
    has_z = any(array.own_name.lower() == "z" for array in arrays)  # then y is a coordinate
    found = {}
    for array in arrays:
        if names_labels(array.own_name) and not (has_z and array.own_name.lower() == "y"):
            found[array] = "labels"
        elif columns.names_a_time(array.own_name) and array.rank == 1:
            found[array] = "times"
    others = [array for array in arrays if array not in found]
    if not others:
        labels = {array for array in arrays if found[array] == "labels"}
        return {array: found[array] for array in arrays if array not in labels} if labels else {}
    highest_rank = max(array.rank for array in others)
    main = [array for array in others if array.rank == highest_rank]
    families = {array.family for array in main}
    sizes = {size for array in main for size in array.shape}
    for array in others:
        is_as_long = max(array.shape) in sizes if array.rank == 1 else array.shape[0] in sizes
        if array.rank < highest_rank and is_as_long and array.family not in families:
            found[array] = "labels or an axis of the data"
    return found


def _named(path: Path, arrays: Sequence[StoredArray], wanted: str) -> list[list[StoredArray]]:
    chosen = []
    for item in wanted.split(","):
        if "+" in item and not any(array.key == item for array in arrays):
            chosen.append([array for part in item.split("+") for array in _matching(path, arrays, part)])
        else:
            chosen += [[array] for array in _matching(path, arrays, item)]
    if len({tuple(joined) for joined in chosen}) < len(chosen):
        raise InputError(f"--array {wanted} names an array twice. Name each once.")
    return chosen


def _matching(path: Path, arrays: Sequence[StoredArray], name: str) -> list[StoredArray]:
    """Return the array of this name, or else all that match it as a pattern or lie in the group that it names."""
    name = name.strip().strip("/")
    for array in arrays:
        if array.key == name and array.unusable:
            raise InputError(f"{path}#{name} is {array.unusable}. Save it as a plain array of numbers.")
        if array.key == name:
            return [array]
    usable = [array for array in arrays if not _why_unusable(array)]
    patterns = (name.lower(), f"{name.lower()}/*")
    found = [array for array in usable if any(fnmatch.fnmatchcase(array.key.lower(), each) for each in patterns)]
    if not found:
        raise InputError(f"{path}: {unknown_name('array', name, [array.key for array in usable])}")
    return found
