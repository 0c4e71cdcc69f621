"""Putting the rows that the readers yield together into a `SeriesStore`."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from harness.data import landmarks
from harness.data.file_source import Source
from harness.data.readers import columns
from harness.data.readers.rows import Findings, Rows
from harness.data.store import SeriesStore, blocks
from harness.errors import InputError, listed

Hold = Callable[[Iterable[np.ndarray]], np.ndarray]
"""Takes blocks of rows, and returns them as one writable array: in memory, or mapped from a file."""


def collect(
    files: Iterable[tuple[object, Iterator[Rows]]], source: Source, findings: Findings, hold: Hold
) -> SeriesStore:
    """Return the store of each file's rows. Missing values are counted, and stay in it."""
    collector = _Collector()
    values = hold(block for file, rows in files for block in collector.add(file, rows))
    names = collector.columns

    empty = _empty_columns(collector, source)
    findings.skipped_columns.update({names[position]: "empty" for position in np.flatnonzero(empty)})
    kept = np.flatnonzero(~empty)
    spans = [span for of_series in collector.spans.values() for span in of_series]
    if empty.any() or spans != sorted(spans):
        # Copy the values without the empty columns, and with the rows of each series together.
        values = hold(block[:, ~empty] for start, stop in spans for block in blocks(values[start:stop]))

    missing_counts = {names[position]: int(collector.missing_counts[position]) for position in kept}
    return SeriesStore(
        values,
        offsets=np.cumsum([0, *collector.series_lengths()]),
        columns=[names[position] for position in kept],
        names=list(collector.spans),
        missing={name: count for name, count in missing_counts.items() if count},
        skipped_columns=findings.skipped_columns,
        notes=findings.all_notes(),
    )


class _Collector:
    """Lines the files' columns up by name, and remembers which rows belong to which series."""

    def __init__(self) -> None:
        self.columns: list[str] = []
        self.spans: dict[str, list[tuple[int, int]]] = {}
        """The (start, stop) of each run of rows, by the name of its series."""
        self.missing_counts = np.zeros(0, np.int64)
        self.rows = 0

    def add(self, file: object, pieces: Iterator[Rows]) -> Iterator[np.ndarray]:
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


def _empty_columns(collector: _Collector, source: Source) -> np.ndarray:
    """Return a mask of the columns that hold no value. Raise if all are empty, or one that the user asked for."""
    # An undetected landmark keeps its column, since the layout gives each column its meaning.
    is_ordinary = [landmarks.parse_column(name) is None for name in collector.columns]
    empty = (collector.missing_counts == collector.rows) & is_ordinary
    if empty.all() or (empty.any() and source.columns):
        name = collector.columns[int(empty.argmax())]
        raise InputError(f"Column '{name}' holds no value. Choose others with --columns, or check --na.")
    return empty
