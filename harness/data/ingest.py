"""`read_data`, which reads files into a `SeriesStore`.

It works a block at a time, so memory does not grow with the data.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from harness.data import cache, missing
from harness.data.collecting import collect
from harness.data.file_search import natural_order
from harness.data.file_source import Source
from harness.data.readers import read_files
from harness.data.readers.rows import Findings
from harness.data.store import LARGE_BYTES, SeriesStore, map_rows, write_rows
from harness.errors import listed
from harness.files import PathLike
from harness.scratch import scratch_folder

if TYPE_CHECKING:
    from harness.data.label_table import LabelTable


def read_data(source: Source | PathLike) -> SeriesStore:
    """Read a file, folder or glob, or a `Source` with its options, and return the series in it.

    Unless the source has a `missing` policy, missing values stay in the store as NaN. If it names a table of `labels`,
    the store has each series' label.
    """
    source = source if isinstance(source, Source) else Source(source)
    files, notes = source.files()
    table = _label_table(source)  # first, since a fault in it should not wait for gigabytes of data
    store = _load_or_parse(files, source)
    if source.missing == "refuse":
        missing.refuse(store)
    store = dataclasses.replace(store, notes=[*notes, *store.notes])
    if table is None:
        return store
    labels = table.labels_of(store.names, source)
    note = f"{len(set(labels)):,} different labels: {listed(sorted(set(labels), key=natural_order))}."
    return dataclasses.replace(store, labels=labels, notes=[*store.notes, note])


def _label_table(source: Source) -> "LabelTable | None":
    if not source.labels:
        return None
    from harness.data.label_table import LabelTable  # it needs Arrow, which arrays do not

    return LabelTable(Path(source.labels))


def _load_or_parse(files: Sequence[Path], source: Source) -> SeriesStore:
    """Return the files' store. Large files go through the cache; small data is held in memory."""
    is_large = sum(map(os.path.getsize, files)) >= LARGE_BYTES
    entry = cache.entry_for(source, files) if is_large else None
    if entry and (cached := cache.load(entry)) is not None:
        return cached
    with scratch_folder() as scratch:
        store, values_file = _parse(files, source, scratch)
        if entry and entry == cache.entry_for(source, files):  # unless a file changed while it was read
            cache.save(entry, store, values_file)
            cached = cache.load(entry)
            return store if cached is None else cached
        if store.values.nbytes < LARGE_BYTES:
            return dataclasses.replace(store, values=np.array(store.values))
        return store


def _parse(files: Sequence[Path], source: Source, scratch: Path) -> tuple[SeriesStore, Path]:
    """Parse the files. Return the store, and the file in `scratch` that holds its values."""
    path = scratch

    def hold(parts: Iterable[np.ndarray]) -> np.ndarray:
        nonlocal path
        path = scratch / ("read" if path == scratch else "ordered")
        rest = iter(parts)
        first = next(rest)
        write_rows(path, itertools.chain([first], rest))
        return map_rows(path, first.shape[1], writable=True)

    findings = Findings()
    store = collect(read_files(files, source, findings), source, findings, hold)
    if store.missing and source.missing == "interpolate":
        return missing.interpolate(store), path
    if store.missing and source.missing == "split":
        return missing.split(store, scratch / "split"), scratch / "split"
    return store, path
