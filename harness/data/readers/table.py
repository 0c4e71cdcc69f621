"""Turning a table of any format into series: which columns are channels, and which rows belong together."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.data import landmarks, limits
from harness.data.file_search import names_labels
from harness.data.file_source import LabelSource, Source
from harness.data.readers import columns, long_landmarks, numbers, series_in_rows
from harness.data.readers.cells import (
    Chunk,
    OpenChunks,
    contains,
    is_blank,
    is_numeric,
    is_text,
    kind_of_text,
    telling_cells,
)
from harness.data.readers.rows import Findings, Rows, as_floats, series_label
from harness.errors import InputError, listed

_SAMPLED_CELLS = 100_000


class Table:
    """A table, with the decisions on how to read its columns. `name` names its series, and it in messages.

    A column's position, here as in --columns, does not count the columns that have neither a name nor a value.
    """

    def __init__(self, open_chunks: OpenChunks, source: Source, findings: Findings, name: object) -> None:
        self.source = source
        self.findings = findings
        self.name = name
        _check_layout(source, name)
        chunks = open_chunks()
        opening = list(itertools.islice(chunks, 2))
        if not opening:
            raise InputError(f"{name} has no rows. Remove it, or name the other files.")
        self.first = opening[0]
        self.chunks = itertools.chain(opening, chunks)
        header = self.first.header
        limits.check_channels(len(header), name)
        self.samples = telling_cells(self.first, open_chunks) if len(opening) > 1 else self.first.cells
        self.places = [at for at, title in enumerate(header) if title.strip() or not is_blank(self.samples[at])]
        """For each position, the column's place in a chunk."""
        self.names = columns.distinct_names([header[place] for place in self.places])
        self.decimal = source.decimal
        """None for as long as no number has had a mark."""
        self._find_decimal_mark(self.samples)
        self.keys = columns.select(self.names, source.series_by, name, "--series-by") if source.series_by else []
        """The positions of the columns that say to which series a row belongs."""
        self.holds_landmarks = long_landmarks.is_long_form(self.names)
        self.skipped: dict[int, str] = {}
        self.channels = [] if self.holds_landmarks else self._choose_channels()

    def rows(self) -> Iterator[Rows]:
        """Yield the rows of each series in the table."""
        if isinstance(self.source, LabelSource):
            yield from self._label_rows()
            return
        if self.holds_landmarks:
            yield from self._landmark_rows(list(self.chunks))
            return
        rows_before = 0
        for chunk in self.chunks:
            values = self.values(chunk)
            if self.source.layout == "rows":
                yield from series_in_rows.row_series(values, rows_before, self.findings, self.name)
            else:
                if not rows_before:
                    self._hint_at_layout(values)
                yield from self.series_of(chunk, values, self.name)
            rows_before += len(values)

    def values(self, chunk: Chunk) -> np.ndarray:
        """Return the chunk's channels, as floats."""
        values = np.stack([self._numbers(chunk, position) for position in self.channels], 1)
        return as_floats(values, self.source, self.name)

    def series_of(self, chunk: Chunk, values: np.ndarray, name: object) -> Iterator[Rows]:
        """Yield a chunk's values, split by --series-by."""
        names = [self.names[position] for position in self.channels]
        for series, rows in self._groups(chunk, name):
            yield Rows(series, names, values[rows])

    def suits(self, chunk: Chunk) -> bool:
        """Return whether what was decided for this table also holds for these rows of another, with the same header."""
        if not all(is_blank(cells) for place, cells in enumerate(chunk.cells) if place not in self.places):
            return False
        other_mark = "." if self.decimal == "," else ","
        if any(contains(self._cells(chunk, position), other_mark) for position in self.channels):
            return False
        for position, reason in self.skipped.items():
            sample = self.samples[self.places[position]]
            was_words = reason in ("text", "timestamp") and self._parsed(sample)[1].any()
            if was_words and np.isfinite(self._parsed(self._cells(chunk, position))[0]).any():
                return False
        return True

    def _find_decimal_mark(self, cells_by_column: Sequence[pa.Array]) -> None:
        if self.decimal is None:
            self.decimal = numbers.decimal_mark(_sampled_columns(cells_by_column), self.name)
        if self.decimal == ",":
            self.findings.note("Decimal mark: comma.")

    def _cells(self, chunk: Chunk, position: int) -> pa.Array:
        return chunk.cells[self.places[position]]

    def _choose_channels(self) -> list[int]:
        """Return the positions of the columns to read, and record why the others are skipped."""
        chosen = columns.select(self.names, self.source.columns, self.name)
        if self.source.columns is None:
            self.skipped = {position: reason for position in chosen if (reason := self._reason_to_skip(position))}
            if self.source.layout == "rows":
                self.skipped |= dict.fromkeys(self._label_columns(), "label")
            self.findings.skipped_columns.update({self.names[at]: reason for at, reason in self.skipped.items()})
            chosen = [position for position in chosen if position not in self.skipped]
            order = landmarks.wide_form_order([self.names[position] for position in chosen])
            chosen = [chosen[index] for index in order]
            for name in (self.names[position] for position in chosen):
                if names_labels(name) and columns.key(name) != "y":
                    self.findings.note(f"The column '{name}' is read as a channel. For labels, narrow --columns.")
        if not chosen:
            raise InputError(
                f"{self.name} has no column of numbers, so it holds no series. "
                "If it was misread, pass --separator, --decimal or --skip-rows."
            )
        return chosen

    def _reason_to_skip(self, position: int) -> str | None:
        """Return why the column is no channel, or None if it is one."""
        cells = self.samples[self.places[position]]
        if position in self.keys:
            return "names the series"
        if pa.types.is_temporal(cells.type):
            return "timestamp"
        if pa.types.is_dictionary(cells.type):
            return "categories"
        if not (is_text(cells) or is_numeric(cells)):
            return f"not numbers ({cells.type})"
        values, unreadable = self._parsed(cells)
        if kind := kind_of_text(cells, values, unreadable):
            return kind
        steps = np.diff(values)
        title = self.first.header[self.places[position]]
        if position == 0 and not title and any(self.first.header) and (steps > 0).all():
            return "row numbers"
        if columns.names_a_time(title) and self._is_rising(steps):
            return "timestamp"
        return None

    def _is_rising(self, steps: np.ndarray) -> bool:
        """Return whether a column with these differences rises as a time does."""
        least_share = 0.75 if self.keys else 1  # the time may start again with each series
        return bool((steps > 0).any() and (steps >= 0).mean() >= least_share)

    def _label_columns(self) -> list[int]:
        """Return the columns of numbers that are no time steps, in a table whose rows are series."""
        numeric = [position for position in range(len(self.names)) if position not in self.skipped]
        if any(self.first.header):
            return [at for at in numeric if names_labels(self.names[at]) or re.fullmatch("(?i)id", self.names[at])]
        if self.skipped:  # the labels are words
            return []
        label = series_in_rows.label_column(np.stack([self._numbers(self.first, at) for at in numeric], 1))
        return [] if label is None else [label]

    def _label_rows(self) -> Iterator[Rows]:
        """Yield the labels as text."""
        position = self._label_position()
        column, rows_before = self.names[position], 0
        for chunk in self.chunks:
            cells = numbers.trimmed(pc.cast(self._cells(chunk, position), pa.string()))
            labels = cells.to_numpy(zero_copy_only=False)
            if self.source.layout == "rows":
                for number, label in enumerate(labels, rows_before):
                    yield series_label(f"{self.name}#{number}", label, column)
            else:
                for series, rows in self._groups(chunk, self.name):
                    yield Rows(series, [column], labels[rows, None])
            rows_before += len(labels)

    def _label_position(self) -> int:
        """Return the column that the user has named, or else the only one that seems to hold labels."""
        if self.source.columns is not None:
            found = columns.select(self.names, self.source.columns, self.name, "labels")
        else:
            found = [at for at, name in enumerate(self.names) if names_labels(name) and columns.key(name) != "y"]
        if not found:
            reasons = ("label", "text", "categories") if self.source.layout == "rows" else ("categories",)
            found = [at for at, why in self.skipped.items() if why in reasons and columns.key(self.names[at]) != "id"]
        if len(found) != 1:
            raise InputError(
                f"It is not clear which one column of {self.name} holds the labels. "
                f"Name it, as labels=NAME; they are {listed(self.names, 12)}. If each row is a label and a whole "
                "series, as in the UCR archive, pass layout='rows'."
            )
        return found[0]

    def _hint_at_layout(self, values: np.ndarray) -> None:
        names = [self.names[position] for position in self.channels]
        is_numbered = len({re.sub(r"[0-9]+", "", name) for name in names[1:-1]}) == 1
        is_as_found = self.source.layout is None and self.source.columns is None and not self.keys
        if is_as_found and is_numbered and series_in_rows.seems_so(values, any(map(names_labels, self.names))):
            self.findings.note(
                "Each row is read as one time step. If each is a whole series, as in the UCR archive, "
                "pass --layout rows."
            )

    def _parsed(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells' values, and a mask of the cells that are neither numbers nor missing."""
        if not is_numeric(cells):
            return numbers.parse(pc.cast(cells, pa.string()), self.decimal or ".", self.source.na)
        if pa.types.is_float32(cells.type):
            # The markers of --na must be found now: once widened to float64, the values no longer equal them.
            values = as_floats(cells.to_numpy(zero_copy_only=False), self.source, self.name)
        else:
            values = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return values, np.zeros(len(cells), bool)

    def _numbers(self, chunk: Chunk, position: int) -> np.ndarray:
        """Return a column's values. Raise at the first cell that is neither a number nor missing."""
        cells = self._cells(chunk, position)
        if pa.types.is_nested(cells.type):
            raise InputError(f"{self.name}: column '{self.names[position]}' holds lists. Leave it out of --columns.")
        if self.decimal is None and chunk is not self.first and (contains(cells, ",") or contains(cells, ".")):
            self._find_decimal_mark(chunk.cells)
        values, unreadable = self._parsed(cells)
        if unreadable.any():
            row = int(unreadable.argmax())
            cell = str(cells[row].as_py()).strip()[:40]
            if numbers.resembles_number(cell):
                cure = "Write every number plainly, with one decimal mark"
            else:
                cure = f"If it means missing, pass --na '{cell}'"
            raise InputError(
                f"{self.name}, line {chunk.lines[row]}, column '{self.names[position]}': '{cell}' is not a number. "
                f"{cure}; or choose other columns with --columns."
            )
        return values

    def _groups(self, chunk: Chunk, name: object) -> Iterator[tuple[str, np.ndarray | slice]]:
        """Yield the name of each series in the chunk and the index of its rows, in order of first appearance."""
        if not self.keys:
            yield str(name), slice(None)
            return
        parts = [pc.utf8_trim_whitespace(pc.cast(self._cells(chunk, at), pa.string())) for at in self.keys]
        labels = pc.fill_null(pc.binary_join_element_wise(*parts, "/"), "")
        blank = pc.index(labels, "").as_py()
        if blank >= 0:
            raise InputError(
                f"{name}, line {chunk.lines[blank]}, has nothing under '{self.source.series_by}', "
                "so its series is unknown. Fill it in or remove the row."
            )
        encoded = labels.dictionary_encode()
        codes = encoded.indices.to_numpy()
        grouped = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for label, rows in zip(encoded.dictionary.to_pylist(), grouped, strict=True):
            yield f"{name}#{label}", rows

    def _landmark_rows(self, chunks: list[Chunk]) -> Iterator[Rows]:
        """Yield the frames of each clip in a table of landmarks in long form.

        The chunks are joined first, since any row may belong to any frame.
        """
        by_column = zip(*(chunk.cells for chunk in chunks), strict=True)
        cells = [pa.concat_arrays(list(parts)) for parts in by_column]
        whole = Chunk(self.first.header, cells, [line for chunk in chunks for line in chunk.lines])
        position = {columns.key(name): at for at, name in enumerate(self.names)}
        kinds = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(self._cells(whole, position["type"]), pa.string())))
        parts = kinds.to_numpy(zero_copy_only=False)
        fields = {
            name: self._numbers(whole, position[name]) for name in long_landmarks.NUMERIC_COLUMNS if name in position
        }
        self.findings.note("MediaPipe landmarks in long form, placed by frame, type and index.")
        for series, rows in self._groups(whole, self.name):
            clip_fields = {name: column[rows] for name, column in fields.items()}
            names, values = long_landmarks.to_frames(parts[rows], clip_fields, series)
            chosen = columns.select(names, self.source.columns, self.name)
            yield Rows(series, [names[at] for at in chosen], as_floats(values[:, chosen], self.source, series))


def _check_layout(source: Source, name: object) -> None:
    if source.layout == "channels-first":
        raise InputError(f"--layout channels-first is for arrays, and {name} is a table. Leave it out.")


def _sampled_columns(cells_by_column: Sequence[pa.Array]) -> Iterator[list[str]]:
    """Yield a sample of each text column: its first cells with a `.` or `,`, and its first without."""
    most = _SAMPLED_CELLS // len(cells_by_column) + 1
    for cells in filter(is_text, cells_by_column):
        marked = pc.match_substring_regex(cells, "[.,]")
        sample = pa.concat_arrays([cells.filter(marked)[:most], cells.filter(pc.invert(marked))[:most]])
        yield numbers.trimmed(sample).to_pylist()
