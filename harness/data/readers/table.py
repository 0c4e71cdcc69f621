"""Turning a table of any format into series: which columns are channels, and which rows belong together."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.data import landmarks, limits
from harness.data.file_source import Source
from harness.data.readers import columns, long_landmarks, numbers
from harness.data.readers.rows import Findings, Rows, as_float32
from harness.errors import InputError

_SAMPLED_CELLS = 100_000
_TIMESTAMP_NAME = re.compile(
    r"(unix[ _]?)?(t|time|date|date[ _]?time|time[ _]?stamp|frame|index)([ _]?\(?[mnu]?s(ec)?\)?)?"
)
_TIMESTAMP_TEXT = re.compile(r"[0-9]{1,4}([-/.:])[0-9A-Za-z]{1,3}(\1[0-9]{1,4}|$)")


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, by column. A blank name in the header is an unnamed column."""

    header: list[str]
    cells: list[pa.Array]
    lines: Sequence[int]
    """Each row's line number, for messages."""


def table_rows(chunks: Iterator[Chunk], source: Source, findings: Findings, name: object) -> Iterator[Rows]:
    """Yield the rows of each series in the table. `name` names the series, and the table in messages."""
    first = next(chunks, None)
    if first is None:
        raise InputError(f"{name} has no rows. Remove it, or name the other files.")
    limits.check_channels(len(first.header), name)
    table = _Table(first, source, findings, name)
    chunks = itertools.chain([first], chunks)
    if long_landmarks.is_long_form(table.names):
        yield from table.landmark_rows(list(chunks))
        return
    channels = table.channels()
    names = [table.names[position] for position in channels]
    for chunk in chunks:
        values = as_float32(np.stack([table.numbers(chunk, position) for position in channels], 1), source, name)
        for series, rows in table.groups(chunk):
            yield Rows(series, names, values[rows])


class _Table:
    """How to read a table's columns. It is decided on the first chunk, and holds for the rest.

    A column's position, here as in --columns, does not count the columns that have neither a name nor a value.
    """

    def __init__(self, first: Chunk, source: Source, findings: Findings, name: object) -> None:
        self.first = first
        self.source = source
        self.findings = findings
        self.name = name
        self.places = [at for at, title in enumerate(first.header) if title.strip() or not _is_blank(first.cells[at])]
        """For each position, the column's place in a chunk."""
        self.names = columns.distinct_names([first.header[place] for place in self.places])
        self.decimal = source.decimal or numbers.decimal_mark(self._sampled_columns(), name)
        if self.decimal == ",":
            findings.note("Decimal mark: comma.")
        self.keys = columns.select(self.names, source.series_by, name, "--series-by") if source.series_by else []
        """The positions of the columns that say to which series a row belongs."""

    def _sampled_columns(self) -> Iterator[list[str]]:
        """Yield a sample of each text column: its first cells with a `.` or `,`, and its first without."""
        most = _SAMPLED_CELLS // len(self.first.cells) + 1
        for cells in filter(_is_text, self.first.cells):
            marked = pc.match_substring_regex(cells, "[.,]")
            sample = cells.filter(marked)[:most].to_pylist() + cells.filter(pc.invert(marked))[:most].to_pylist()
            yield [cell.strip() for cell in sample]

    def cells(self, chunk: Chunk, position: int) -> pa.Array:
        return chunk.cells[self.places[position]]

    def channels(self) -> list[int]:
        """Return the positions of the columns to read, and record why the others are skipped."""
        chosen = columns.select(self.names, self.source.columns, self.name)
        if self.source.columns is None:
            skipped = {position: reason for position in chosen if (reason := self._reason_to_skip(position))}
            self.findings.skipped_columns.update({self.names[at]: reason for at, reason in skipped.items()})
            chosen = [position for position in chosen if position not in skipped]
            order = landmarks.wide_form_order([self.names[position] for position in chosen])
            chosen = [chosen[index] for index in order]
        if not chosen:
            raise InputError(
                f"{self.name} has no column of numbers, so it holds no series. "
                "If it was misread, pass --separator, --decimal or --skip-rows."
            )
        return chosen

    def _reason_to_skip(self, position: int) -> str | None:
        """Return why the column is no channel, or None if it is one."""
        cells = self.cells(self.first, position)
        if position in self.keys:
            return "names the series"
        if pa.types.is_temporal(cells.type):
            return "timestamp"
        if not (_is_text(cells) or _is_numeric(cells)):
            return f"not numbers ({cells.type})"
        values, unreadable = self._parsed(cells)
        if (word := _first_word_if_text(cells, values, unreadable)) is not None:
            return "timestamp" if _TIMESTAMP_TEXT.match(word.strip()) else "text"
        steps = np.diff(values)
        title = self.first.header[self.places[position]]
        if position == 0 and not title and any(self.first.header) and (steps > 0).all():
            return "row numbers"
        # A capital T is more often a temperature.
        if title != "T" and _TIMESTAMP_NAME.fullmatch(columns.key(title)) and self._is_rising(steps):
            return "timestamp"
        return None

    def _is_rising(self, steps: np.ndarray) -> bool:
        """Return whether a column with these differences rises as a time does."""
        least_share = 0.75 if self.keys else 1  # the time may start again with each series
        return bool((steps > 0).any() and (steps >= 0).mean() >= least_share)

    def _parsed(self, cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the cells' values, and a mask of the cells that are neither numbers nor missing."""
        if not _is_numeric(cells):
            return numbers.parse(pc.cast(cells, pa.string()), self.decimal, self.source.na)
        if pa.types.is_float32(cells.type):
            # The markers of --na must be found now: once widened to float64, the values no longer equal them.
            values = as_float32(cells.to_numpy(zero_copy_only=False), self.source, self.name)
        else:
            values = pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return values, np.zeros(len(cells), bool)

    def numbers(self, chunk: Chunk, position: int) -> np.ndarray:
        """Return a column's values. Raise at the first cell that is neither a number nor missing."""
        cells = self.cells(chunk, position)
        if pa.types.is_nested(cells.type):
            raise InputError(f"{self.name}: column '{self.names[position]}' holds lists. Leave it out of --columns.")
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

    def groups(self, chunk: Chunk) -> Iterator[tuple[str, np.ndarray | slice]]:
        """Yield the name of each series in the chunk and the index of its rows, in order of first appearance."""
        if not self.keys:
            yield str(self.name), slice(None)
            return
        parts = [pc.utf8_trim_whitespace(pc.cast(self.cells(chunk, at), pa.string())) for at in self.keys]
        labels = pc.fill_null(pc.binary_join_element_wise(*parts, "/"), "")
        blank = pc.index(labels, "").as_py()
        if blank >= 0:
            raise InputError(
                f"{self.name}, line {chunk.lines[blank]}, has nothing under '{self.source.series_by}', "
                "so its series is unknown. Fill it in or remove the row."
            )
        encoded = labels.dictionary_encode()
        codes = encoded.indices.to_numpy()
        grouped = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        for label, rows in zip(encoded.dictionary.to_pylist(), grouped, strict=True):
            yield f"{self.name}#{label}", rows

    def landmark_rows(self, chunks: list[Chunk]) -> Iterator[Rows]:
        """Yield the frames of each clip in a table of landmarks in long form.

        The chunks are joined first, since any row may belong to any frame.
        """
        by_column = zip(*(chunk.cells for chunk in chunks), strict=True)
        cells = [pa.concat_arrays(list(parts)) for parts in by_column]
        whole = Chunk(self.first.header, cells, [line for chunk in chunks for line in chunk.lines])
        position = {columns.key(name): at for at, name in enumerate(self.names)}
        kinds = pc.utf8_lower(pc.utf8_trim_whitespace(pc.cast(self.cells(whole, position["type"]), pa.string())))
        parts = kinds.to_numpy(zero_copy_only=False)
        fields = {
            name: self.numbers(whole, position[name]) for name in long_landmarks.NUMERIC_COLUMNS if name in position
        }
        self.findings.note("MediaPipe landmarks in long form, placed by frame, type and index.")
        for series, rows in self.groups(whole):
            clip_fields = {name: column[rows] for name, column in fields.items()}
            names, values = long_landmarks.to_frames(parts[rows], clip_fields, series)
            chosen = columns.select(names, self.source.columns, self.name)
            yield Rows(series, [names[at] for at in chosen], as_float32(values[:, chosen], self.source, series))


def _first_word_if_text(cells: pa.Array, values: np.ndarray, unreadable: np.ndarray) -> str | None:
    """Return a text column's first word, or None if this is a column of numbers with some words in it."""
    is_number = np.isfinite(values)
    if unreadable.sum() <= is_number.sum():
        return None
    words = pc.unique(cells.filter(pa.array(unreadable)))
    if all(map(numbers.resembles_number, words[:100].to_pylist())):
        return None
    # A word repeated in most rows may be a marker of missing values, so a column's distinct cells count too.
    if len(words) * 10 <= len(np.unique(values[is_number])):
        return None
    return str(words[0].as_py())


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(is_kind(cells.type) for is_kind in kinds)


def _is_blank(cells: pa.Array) -> bool:
    return _is_text(cells) and not pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py()
