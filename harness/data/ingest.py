"""`read_data`, which reads files into a `SeriesStore`.

It works a block at a time, so memory does not grow with the data.
"""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.data import cache, landmarks, missing
from harness.data.file_source import Source
from harness.data.readers import columns, read_files
from harness.data.readers.rows import Findings, Rows
from harness.data.store import SeriesStore, blocks, map_rows, write_rows
from harness.errors import InputError, listed
from harness.files import PathLike
from harness.scratch import scratch_folder


def read_data(source: Source | PathLike) -> SeriesStore:
    """Read a file, folder or glob, or a `Source` with its options, and return the series in it.

    Unless the source has a `missing` policy, missing values stay in the store as NaN.
    """
    source = source if isinstance(source, Source) else Source(source)
    files, notes = source.files()
    store = _load_or_parse(files, source)
    if source.missing == "refuse":
        missing.refuse(store)
    return dataclasses.replace(store, notes=[*notes, *store.notes])


def _load_or_parse(files: Sequence[Path], source: Source) -> SeriesStore:
    """Return the files' store. Large files go through the cache; small data is held in memory."""
    is_large = sum(map(os.path.getsize, files)) >= cache.LARGE_BYTES
    entry = cache.entry_for(source, files) if is_large else None
    if entry and (cached := cache.load(entry)) is not None:
        return cached
    with scratch_folder() as scratch:
        store, values_file = _parse(files, source, scratch)
        if entry and entry == cache.entry_for(source, files):  # unless a file changed while it was read
            cache.save(entry, store, values_file)
            cached = cache.load(entry)
            return store if cached is None else cached
        if store.values.nbytes < cache.LARGE_BYTES:
            return dataclasses.replace(store, values=np.array(store.values))
        return store


def _parse(files: Sequence[Path], source: Source, scratch: Path) -> tuple[SeriesStore, Path]:
    """Parse the files. Return the store, and the file in `scratch` that holds its values."""
    findings = Findings()
    collector = _Collector()
    path = scratch / "read"
    write_rows(
        path, (block for file, rows in read_files(files, source, findings) for block in collector.add(file, rows))
    )
    names = collector.columns
    values = map_rows(path, len(names), writable=True)

    empty = _empty_columns(collector, source)
    findings.skipped_columns.update({names[position]: "empty" for position in np.flatnonzero(empty)})
    kept = np.flatnonzero(~empty)
    spans = [span for of_series in collector.spans.values() for span in of_series]
    if empty.any() or spans != sorted(spans):
        # Copy the values without the empty columns, and with the rows of each series together.
        path = scratch / "ordered"
        write_rows(path, (block[:, ~empty] for start, stop in spans for block in blocks(values[start:stop])))
        values = map_rows(path, len(kept), writable=True)

    missing_counts = {names[position]: int(collector.missing_counts[position]) for position in kept}
    store = SeriesStore(
        values,
        offsets=np.cumsum([0, *collector.series_lengths()]),
        columns=[names[position] for position in kept],
        names=list(collector.spans),
        missing={name: count for name, count in missing_counts.items() if count},
        skipped_columns=findings.skipped_columns,
        notes=findings.all_notes(),
    )
    if store.missing and source.missing == "interpolate":
        return missing.interpolate(store), path
    if store.missing and source.missing == "split":
        return missing.split(store, scratch / "split"), scratch / "split"
    return store, path


def _empty_columns(collector: "_Collector", source: Source) -> np.ndarray:
    """Return a mask of the columns that hold no value. Raise if all are empty, or one that the user asked for."""
    # An undetected landmark keeps its column, since the layout gives each column its meaning.
    is_ordinary = [landmarks.parse_column(name) is None for name in collector.columns]
    empty = (collector.missing_counts == collector.rows) & is_ordinary
    if empty.all() or (empty.any() and source.columns):
        name = collector.columns[int(empty.argmax())]
        raise InputError(f"Column '{name}' holds no value. Choose others with --columns, or check --na.")
    return empty


class _Collector:
    """Lines the files' columns up by name, and remembers which rows belong to which series."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.spans: dict[str, list[tuple[int, int]]] = {}
        """The (start, stop) of each run of rows, by the name of its series."""
        self.missing_counts = np.zeros(0, np.int64)
        self.rows = 0

    def add(self, file: Path, pieces: Iterator[Rows]) -> Iterator[np.ndarray]:
        """Yield the values of one file's pieces, with their columns in the first file's order."""
        before = self.rows
        for piece in pieces:
            if not self.columns:
                self.columns = piece.columns
                self.missing_counts = np.zeros(len(piece.columns), np.int64)
            values = piece.values if piece.columns == self.columns else piece.values[:, self._column_order(piece)]
            self.spans.setdefault(piece.series, []).append((self.rows, self.rows + len(values)))
            self.rows += len(values)
            if np.isnan(values).any():
                self.missing_counts += np.isnan(values).sum(axis=0)
            yield values
        if self.rows == before:
            raise InputError(f"{file} holds no series. Remove it, or name the other files.")

    def series_lengths(self) -> list[int]:
        return [sum(stop - start for start, stop in spans) for spans in self.spans.values()]

    def _column_order(self, piece: Rows) -> list[int]:
        """Return where the piece has each of the first file's columns. Raise if it has other columns."""
        positions = {columns.key(name): position for position, name in enumerate(piece.columns)}
        if positions.keys() != set(map(columns.key, self.columns)):
            raise InputError(
                f"{piece.series} has the columns {listed(piece.columns)}, but {next(iter(self.spans))} has "
                f"{listed(self.columns)}. Choose those that all share with --columns, "
                "one array with --array, or read them apart."
            )
        return [positions[columns.key(name)] for name in self.columns]
