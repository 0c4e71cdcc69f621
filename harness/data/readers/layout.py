"""Working out, from the top of a text table, its separator and where its header and data begin."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import numbers
from harness.errors import InputError

WHITESPACE = " "
SEPARATOR_NAMES = {"\t": "tab", ";": "semicolon", ",": "comma", "|": "bar", WHITESPACE: "whitespace"}
_JUDGED_LINES = 60
_SETTLE = (
    "Pass --header if the first row names the columns, --no-header if it is data, or --skip-rows N to skip titles."
)

Line = tuple[int, str]


@dataclass(frozen=True)
class Layout:
    width: int
    header: list[str] | None
    first_line: int
    titles: int


def split(line: str, separator: str) -> list[str]:
    csv.field_size_limit(limits.MAX_LINE_CHARACTERS)
    if separator == WHITESPACE:
        line = re.sub(r"\s+", " ", line.strip())
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def find_separator(head: Sequence[Line], source: Source) -> str:
    """The separator under which most of the text turns into numbers."""
    if source.separator is not None:
        by_name = {name: mark for mark, name in SEPARATOR_NAMES.items()} | {"space": WHITESPACE, "\\t": "\t"}
        separator = by_name.get(source.separator.lower(), source.separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(f"--separator must be one character, 'tab' or 'whitespace', not '{source.separator}'.")
        return separator
    lines = [text[:5000] for _, text in head[-_JUDGED_LINES:]]

    def merit(separator: str) -> int:
        rows = [split(line, separator) for line in lines]
        if 2 * sum(len(row) > 1 for row in rows) < len(rows):
            return -1
        if separator == "," == source.decimal and not any('"' in line for line in lines):
            return -1
        return sum(len(cell) for row in rows if len(row) > 1 for cell in row if numbers.is_number(cell))

    return max(SEPARATOR_NAMES, key=merit)


def find_layout(head: Sequence[Line], separator: str, source: Source, name: object) -> Layout:
    limits.check_channels(len(split(head[-1][1], separator)), name)
    rows = [split(text, separator) for _, text in head]
    numeric_rows = [row for row in rows if any(map(numbers.is_number, row))] or rows
    width = Counter(map(len, numeric_rows[-_JUDGED_LINES:][::-1])).most_common(1)[0][0]
    body = [row for row in numeric_rows[-_JUDGED_LINES:] if len(row) == width]
    kinds = [Counter(_kind(row[position], source) for row in body) for position in range(width)]
    numeric = [position for position, kind in enumerate(kinds) if kind["number"] >= max(1, kind["text"])]
    used = max((position for row in body for position, cell in enumerate(row) if cell), default=0) + 1

    def count(row: list[str], kind: str) -> int:
        return sum(_kind(cell, source) == kind for cell in (row[at] for at in numeric if at < len(row)))

    def fits(row: list[str]) -> bool:
        return len(row) >= used and not any(row[width:])

    def is_data(row: list[str]) -> bool:
        # A title padded to the table's width has text where the table has text, and nothing else.
        padded_title = not count(row, "number") and any(_kind(cell, source) == "text" for cell in row)
        return (
            not padded_title and count(row, "number") >= count(row, "text") and (fits(row) or count(row, "number") > 1)
        )

    if source.header is not None:
        start = int(source.header)
        header = rows[0] if source.header else None
    else:
        start = next((index for index, row in enumerate(rows) if is_data(row) and fits(row)), 0 if numeric else 1)
        header_index = _header_index(rows[:start], fits, numeric)
        # Rows of numbers that do not fit are broken data unless a header follows them.
        # Under a header, so is a row whose values are all missing.
        after_header = 0 if header_index is None else header_index + 1
        blank = [header_index is not None and not count(row, "text") for row in rows[:start]]
        start = next((index for index in range(after_header, start) if blank[index] or is_data(rows[index])), start)
        header = None if header_index is None else rows[header_index]
        if header is None and start < len(rows):
            if _counts_columns(rows[start], rows[start + 1 :]):
                header, start = rows[start], start + 1
            elif count(rows[start], "text"):
                raise InputError(
                    f"{name}, line {head[start][0]}, mixes text and numbers, so it may be a header or data. {_SETTLE} "
                    "Name markers of missing values with --na."
                )
            elif start and (sum(map(bool, rows[start - 1])) > 1 or (separator == "," and width == 2)):
                raise _width_error(name, head[start - 1][0], len(rows[start - 1]), width, separator)
    if header is not None and not fits(header):
        raise _width_error(name, head[0][0], len(header), width, separator)
    if start >= len(rows):
        raise InputError(f"{name} has no rows of numbers. Check the file, or pass --separator.")
    padded = None if header is None else (header + [""] * width)[:width]
    return Layout(width, padded, head[start][0], titles=start - (header is not None))


def _kind(cell: str, source: Source) -> str:
    return "missing" if numbers.is_missing(cell, source.na) else "number" if numbers.is_number(cell) else "text"


def _header_index(above: list[list[str]], fits: Callable[[list[str]], bool], numeric: list[int]) -> int | None:
    """Of the rows above the data, the one that names most columns. A row of units under it names no more."""
    candidates = [index for index, row in enumerate(above) if fits(row)]
    named = {index: len({cell for cell in above[index] if cell}) for index in candidates}
    if not named:
        return None
    if max(named.values()) == 1:
        return candidates[-1] if len(numeric) <= 1 else None
    return max(candidates, key=named.__getitem__)


def _counts_columns(row: list[str], below: list[list[str]]) -> bool:
    """Whether `row` is the `0,1,2` that pandas writes as the header of an unnamed table of fractions."""
    cells = row[1:] if row[:1] == [""] else row
    counting = len(cells) > 1 and cells == [str(position) for position in range(len(cells))]
    return counting and bool(below) and all(re.search("[.,]", cell) for cell in below[0][-len(cells) :])


def _width_error(name: object, line: int, header_width: int, width: int, separator: str) -> InputError:
    commas = " If the commas are decimal marks, pass --decimal ," if separator == "," and width > header_width else ""
    return InputError(
        f"{name}: the header on line {line} has {header_width} fields, but the rows have {width}. "
        f"Mend the header, or pass --skip-rows {line} --no-header to read the rows without it.{commas}"
    )
