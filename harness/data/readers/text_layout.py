"""Working out a text table's layout from its first lines: the separator, the header, and where the data begins."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns, numbers
from harness.errors import InputError

WHITESPACE = " "
SEPARATOR_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", WHITESPACE: "whitespace"}
_SAMPLED_LINES = 60
_HEADER_ADVICE = (
    "Pass --header if the first row names the columns, --no-header if it is data, or --skip-rows N to skip titles."
)

Line = tuple[int, str]
"""A line's number in its file, counted from 1, and its text."""
Row = list[str]
"""A line's cells."""


@dataclass(frozen=True)
class Layout:
    """Where a text table's header and data are."""

    width: int
    """The number of columns."""
    header: Row | None
    first_line: int
    """The number of the line on which the data begins."""
    header_line: int | None
    notes: list[str]
    """What the user should know of these decisions."""


class _Kind(Enum):
    """What a cell holds."""

    MISSING = auto()
    NUMBER = auto()
    TEXT = auto()


def split(line: str, separator: str) -> list[str]:
    """Return the line's cells, without their quotes and padding."""
    csv.field_size_limit(limits.MAX_LINE_CHARACTERS)
    if separator == WHITESPACE:
        line = re.sub(r"\s+", " ", line.strip())
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_separator(head: Sequence[Line], source: Source) -> str:
    """Return the separator that the user gave, or else the one under which most of the text turns into numbers."""
    if source.separator is not None:
        return given_separator(source.separator)
    lines = [text[:5000] for _, text in head[-_SAMPLED_LINES:]]
    return max(SEPARATOR_NAMES, key=lambda separator: _separator_score(separator, lines, source.decimal))


def given_separator(given: str) -> str:
    """Return the character that the value of --separator stands for."""
    by_name = {name: mark for mark, name in SEPARATOR_NAMES.items()} | {"space": WHITESPACE, "\\t": "\t"}
    separator = by_name.get(given.lower(), given)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise InputError(f"--separator must be one character, 'tab' or 'whitespace', not '{given}'.")
    return separator


def _separator_score(separator: str, lines: list[str], decimal: str | None) -> int:
    """Return how many characters lie in numbers under this separator, or -1 if it cannot be the one."""
    rows = [split(line, separator) for line in lines]
    divided = [row for row in rows if len(row) > 1]
    if 2 * len(divided) < len(rows):
        return -1
    if separator == "," and decimal == "," and not any('"' in line for line in lines):
        return -1
    return sum(len(cell) for row in divided for cell in row if numbers.is_number(cell))


def find_layout(head: Sequence[Line], comments: Sequence[Line], separator: str, source: Source, name: object) -> Layout:
    """Return the layout of the table that begins with these lines, below these comments. Raise if it is ambiguous."""
    line_numbers = [number for number, _ in head]
    texts = [text for _, text in head]
    limits.check_channels(len(split(texts[-1], separator)), name)
    rows = [split(text, separator) for text in texts]
    if source.layout == "rows":  # series may differ in length
        longest = max(map(len, rows))
        rows = [row + [""] * (longest - len(row)) if len(row) > 1 else row for row in rows]
    pattern = _RowPattern(rows, source.na)
    width = pattern.width

    if source.header is None:
        header, start = _find_header_and_start(rows, pattern)
    elif source.header:
        header, start = rows[0], 1
        header[0] = columns.without_comment_sign(header[0])
        if header[0] == "#" and len(header) > width:  # between spaces, the sign is a cell of its own
            del header[0]
    else:
        header, start = None, 0

    if source.header is None and header is None and start < len(rows):
        if pattern.count(rows[start], _Kind.TEXT):
            raise InputError(
                f"{name}, line {line_numbers[start]}, mixes text and numbers, so it may be a header or data. "
                f"{_HEADER_ADVICE} Name markers of missing values with --na."
            )
        if start and not pattern.fits(rows[start - 1]) and _may_be_header(rows[start - 1], separator, width):
            raise _width_error(name, line_numbers[start - 1], len(rows[start - 1]), width, separator)
    if header is not None and not pattern.fits(header):
        raise _width_error(name, line_numbers[0], len(header), width, separator)
    if start >= len(rows):
        raise InputError(f"{name} has no rows of numbers. Check the file, or pass --separator.")

    titles = start if header is None else start - 1
    notes = [f"Skipped {titles} title row(s) above the data."] if titles else []
    header_line = next((number for number, row in zip(line_numbers, rows, strict=True) if row is header), None)
    if header is None and source.header is None:
        above = [comment for comment in comments if comment[0] < line_numbers[start]]
        header_line, header = _header_in_comments(above, separator, pattern)
    if header is None:
        notes.insert(0, "No header: columns are named by position.")
        if source.header is None and width > 1 and rows[start] == columns.positional_names(width):
            notes.append("The first row, which counts from 0, is read as data. If pandas wrote it, pass --header.")
    else:
        header = [cell.rstrip(";") for cell in header + [""] * width][:width]
    return Layout(width, header, line_numbers[start], header_line, notes)


def _header_in_comments(
    comments: Sequence[Line], separator: str, pattern: "_RowPattern"
) -> tuple[int, Row] | tuple[None, None]:
    """Return the comment that names the columns, as `numpy.savetxt` writes it, and the number of its line.

    It is the last one with a name for each column, unless the line above has too. Then it holds the units.
    """
    found: tuple[int, Row] | tuple[None, None] = (None, None)
    for number, text in reversed(comments):
        # savetxt does not apply its delimiter to the header.
        readings = (split(text.lstrip("#").strip(" "), each) for each in (separator, ",", WHITESPACE))
        names = next((row for row in readings if len(row) > 1 and pattern.fits(row)), None)
        if names and not pattern.count(names, _Kind.NUMBER) and not any(name.endswith((":", ",")) for name in names):
            found = (number, names)
        elif found[1]:
            break
    return found


class _RowPattern:
    """What a row of data looks like, judged by the last rows of the head that hold numbers."""

    def __init__(self, rows: list[Row], missing_markers: Sequence[str]) -> None:
        self.missing_markers = missing_markers
        with_numbers = [row for row in rows if any(map(numbers.is_number, row))]
        sample = (with_numbers if with_numbers else rows)[-_SAMPLED_LINES:]
        widths = Counter(len(row) for row in reversed(sample))  # in a tie, the later row's width wins
        self.width = max(widths, key=widths.__getitem__)
        self.numeric_columns: list[int] = []
        self.used_width = 1
        """The width without the empty columns at the end."""
        typical = [row for row in sample if len(row) == self.width]
        for position, cells in enumerate(zip(*typical, strict=True)):
            kinds = Counter(map(self._kind, cells))
            if kinds[_Kind.NUMBER] >= max(1, kinds[_Kind.TEXT]):
                self.numeric_columns.append(position)
            if any(cells):
                self.used_width = position + 1

    def count(self, row: Row, kind: _Kind) -> int:
        """Return how many of the row's cells in the numeric columns are of this kind."""
        return sum(self._kind(row[position]) is kind for position in self.numeric_columns if position < len(row))

    def fits(self, row: Row) -> bool:
        """Return whether the row has the table's width, apart from empty cells at the end."""
        return len(row) >= self.used_width and not any(row[self.width :])

    def is_data(self, row: Row) -> bool:
        """Return whether the row looks like data, though perhaps of the wrong width."""
        number_count = self.count(row, _Kind.NUMBER)
        # A title padded to the table's width has text where the table has text, and nothing else.
        if not number_count and any(self._kind(cell) is _Kind.TEXT for cell in row):
            return False
        return number_count >= self.count(row, _Kind.TEXT) and (self.fits(row) or number_count > 1)

    def _kind(self, cell: str) -> _Kind:
        if numbers.is_missing(cell, self.missing_markers):
            return _Kind.MISSING
        return _Kind.NUMBER if numbers.is_number(cell) else _Kind.TEXT


def _find_header_and_start(rows: list[Row], pattern: _RowPattern) -> tuple[Row | None, int]:
    """Return the header if there is one, and the index of the first row of data."""
    fallback = 0 if pattern.numeric_columns else 1
    start = next((index for index, row in enumerate(rows) if pattern.is_data(row) and pattern.fits(row)), fallback)
    header_index = _header_index(rows[:start], pattern)

    # Rows of numbers that do not fit are broken data unless a header follows them.
    # Under a header, so is a row whose values are all missing.
    has_header = header_index is not None
    after_header = 0 if header_index is None else header_index + 1
    for index in range(after_header, start):
        if pattern.is_data(rows[index]) or (has_header and not pattern.count(rows[index], _Kind.TEXT)):
            start = index
            break

    if header_index is not None:
        return rows[header_index], start
    if start < len(rows) and _is_numbered_header(rows[start], rows[start + 1 :]):
        return rows[start], start + 1
    return None, start


def _header_index(above: list[Row], pattern: _RowPattern) -> int | None:
    """Return which of the rows above the data is the header, or None if they are all titles.

    It is the first with the most different names, since a row of units under it has no more.
    """
    name_counts = {index: len(set(row) - {""}) for index, row in enumerate(above) if pattern.fits(row)}
    if not name_counts:
        return None
    if max(name_counts.values()) > 1:
        return max(name_counts, key=name_counts.__getitem__)
    # A single name is a title, unless there is only one column to name. Then the nearest row names it.
    return max(name_counts) if len(pattern.numeric_columns) <= 1 else None


def _may_be_header(row: Row, separator: str, width: int) -> bool:
    """Return whether a row that does not fit the data under it may be its header, and not a title."""
    several_names = sum(bool(cell) for cell in row) > 1
    # One column with decimal commas looks like two columns under a single name.
    return several_names or (separator == "," and width == 2)


def _is_numbered_header(row: Row, below: list[Row]) -> bool:
    """Return whether `row` is the `0,1,2` that pandas writes above columns that have no names."""
    if not below:
        return False
    index, *names = row
    if names and names == columns.positional_names(len(names)):
        # Above an index, there is a name or nothing. In the index, there are numbers or dates.
        if not index:
            return all(other[0] for other in below)
        if not _has_digit(index):
            return all(_has_digit(other[0]) for other in below)
    # Without an index, only fractions below tell it from a row of data.
    is_counting = len(row) > 1 and row == columns.positional_names(len(row))
    return is_counting and all(re.search("[.,]", cell) for cell in below[0])


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _width_error(name: object, line: int, header_width: int, width: int, separator: str) -> InputError:
    message = (
        f"{name}: the header on line {line} has {header_width} fields, but the rows have {width}. "
        f"Mend the header, or pass --skip-rows {line} --no-header to read the rows without it."
    )
    if separator == "," and width > header_width:
        message += " If the commas are decimal marks, pass --decimal ,"
    return InputError(message)
