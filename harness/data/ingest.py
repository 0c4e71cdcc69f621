"""Files to a series store, a block at a time, so that memory does not grow with the data."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.data import cache, landmarks, missing
from harness.data.file_source import Source
from harness.data.readers import columns, read_file
from harness.data.readers.rows import Findings, Rows
from harness.data.store import SeriesStore, blocks, map_rows, write_rows
from harness.errors import InputError, listed
from harness.files import PathLike, scratch_folder


def read_data(source: Source | PathLike) -> SeriesStore:
    """Read series from files. Without a `missing` policy, missing values stay in the store as NaN."""
    source = source if isinstance(source, Source) else Source(source)
    files, notes = source.files()
    large = sum(file.stat().st_size for file in files) >= cache.LARGE_BYTES
    entry = cache.entry_for(source, files) if large else None
    store = cache.load(entry) if entry else None
    if store is None:
        with scratch_folder() as scratch:
            store, values = _parse(files, source, scratch)
            if entry and entry == cache.entry_for(source, files):  # unless a file changed while it was read
                cache.save(entry, store, values)
                store = cache.load(entry) or store
            elif store.values.nbytes < cache.LARGE_BYTES:
                store = dataclasses.replace(store, values=np.array(store.values))
    if source.missing == "refuse":
        missing.refuse(store)
    return dataclasses.replace(store, notes=[*notes, *store.notes])


def _parse(files: Sequence[Path], source: Source, scratch: Path) -> tuple[SeriesStore, Path]:
    """The store, and the file that holds its values."""
    findings, collector, path = Findings(), _Collector(), scratch / "read"
    write_rows(path, (block for file in files for block in collector.add(file, read_file(file, source, findings))))
    values, names = map_rows(path, len(collector.columns), writable=True), collector.columns
    lengths = [sum(stop - start for start, stop in spans) for spans in collector.spans.values()]
    # An undetected landmark keeps its column, since the layout gives each column its meaning.
    empty = (collector.gaps == len(values)) & [landmarks.parse_column(name) is None for name in names]
    if empty.all() or (empty.any() and source.columns):
        name = names[int(empty.argmax())]
        raise InputError(f"Column '{name}' holds no value. Choose others with --columns, or check --na.")
    findings.skipped_columns.update({names[position]: "empty" for position in np.flatnonzero(empty)})
    spans = [span for spans in collector.spans.values() for span in spans]
    if empty.any() or spans != sorted(spans):
        path = scratch / "ordered"
        write_rows(path, (block[:, ~empty] for start, stop in spans for block in blocks(values[start:stop])))
        values = map_rows(path, int((~empty).sum()), writable=True)
    kept = np.flatnonzero(~empty)
    store = SeriesStore(
        values,
        offsets=np.cumsum([0, *lengths]),
        columns=[names[position] for position in kept],
        names=list(collector.spans),
        missing={names[position]: int(collector.gaps[position]) for position in kept if collector.gaps[position]},
        skipped_columns=findings.skipped_columns,
        notes=findings.notes,
    )
    if store.missing and source.missing == "interpolate":
        return missing.interpolate(store), path
    if store.missing and source.missing == "split":
        return missing.split(store, scratch / "split"), scratch / "split"
    return store, path


class _Collector:
    """Lines the files' columns up by name, and remembers which rows belong to which series."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.spans: dict[str, list[tuple[int, int]]] = {}
        self.gaps = np.zeros(0, np.int64)
        self.rows = 0

    def add(self, file: Path, pieces: Iterator[Rows]) -> Iterator[np.ndarray]:
        before = self.rows
        for piece in pieces:
            if not self.columns:
                self.columns, self.gaps = piece.columns, np.zeros(len(piece.columns), np.int64)
            values = piece.values if piece.columns == self.columns else piece.values[:, self._order(piece)]
            self.spans.setdefault(piece.series, []).append((self.rows, self.rows + len(values)))
            self.rows += len(values)
            if np.isnan(values).any():
                self.gaps += np.isnan(values).sum(axis=0)
            yield values
        if self.rows == before:
            raise InputError(f"{file} holds no series. Remove it, or name the other files.")

    def _order(self, piece: Rows) -> list[int]:
        positions = {columns.key(name): position for position, name in enumerate(piece.columns)}
        if positions.keys() != set(map(columns.key, self.columns)):
            raise InputError(
                f"{piece.series} has the columns {listed(piece.columns)}, but {next(iter(self.spans))} has "
                f"{listed(self.columns)}. Choose columns that all files share with --columns, or read them apart."
            )
        return [positions[columns.key(name)] for name in self.columns]
