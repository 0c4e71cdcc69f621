"""The reader of text tables: CSV, TSV and columns between whitespace.

`text_layout` finds the separator and the header. Arrow then splits the lines into cells, a block at a time.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns, numbers
from harness.data.readers.lines import read_lines
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Chunk, table_rows
from harness.data.readers.text_layout import SEPARATOR_NAMES, WHITESPACE, Line, find_layout, find_separator, split
from harness.errors import InputError

# The head is the top of the file, from which the layout is worked out.
_HEAD_LINES = 200
_HEAD_CHARACTERS = 1_000_000
_MAX_LINES_IN_A_CELL = 100
_BLOCK_CHARACTERS = 8_000_000
# A row of nothing but these is empty.
_FILLER = ' \t,;|"\u00a0'
_OPEN_QUOTE = re.compile(r'(^|[,;\t|])"([^"]|"")*+$')
_EXCEL_SEPARATOR_HINT = re.compile(r"sep=.\W*$")
# A spreadsheet's error cells start with # too.
_COMMENT = re.compile(r"#(?!N/A|DIV/0|VALUE|REF|NUM|NAME)")
_TOTALS = re.compile(r"\W*(grand total|totals?|sum|mean|average)\W", re.IGNORECASE)


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the rows of each series in a text table."""
    return table_rows(text_chunks(read_lines(path, source.encoding), source, findings, path), source, findings, path)


def text_chunks(
    texts: Iterable[str], source: Source, findings: Findings, name: object, is_sheet: bool = False
) -> Iterator[Chunk]:
    """Yield the table's cells as text, without its titles, comments and empty rows."""
    lines = _content_lines(texts, source, findings, name)
    head = _take(lines, _HEAD_CHARACTERS, _HEAD_LINES)
    if not head:
        raise InputError(f"{name} has no rows. Remove it, or name the other files.")
    separator = find_separator(head, source)
    layout = find_layout(head, separator, source, name)
    if layout.width > 1 and not is_sheet:
        findings.note(f"Separator: {SEPARATOR_NAMES.get(separator, separator)}.")
    if layout.header is None:
        findings.note("No header: columns are named by position.")
    if layout.titles:
        findings.note(f"Skipped {layout.titles} title row(s) above the data.")
    header = [""] * layout.width if layout.header is None else layout.header
    data_in_head = [(number, text) for number, text in head if number >= layout.first_line]
    lines = itertools.chain(data_in_head, lines)
    while block := _take(lines, _BLOCK_CHARACTERS):
        yield _parse(block, separator, header, name)


def _content_lines(texts: Iterable[str], source: Source, findings: Findings, name: object) -> Iterator[Line]:
    """Yield the numbered lines, without empty rows, comments and a last row of totals."""
    # Each line is held back until the next has been seen, since only then is it known not to be the last.
    held: Line | None = None
    after_empty_row = False
    lines = itertools.islice(enumerate(texts, 1), source.skip_rows, None)
    for number, text in lines:
        if not text.strip(_FILLER):
            after_empty_row = held is not None
            continue
        if text[0] == "#" and _COMMENT.match(text) and (held or source.header is not True):
            findings.note("Skipped lines that start with #. Pass --header if the first one names the columns.")
            continue
        if '"' in text and text.count('"') % 2 and _OPEN_QUOTE.search(text):
            text = _join_quoted_lines(text, lines, f"{name}, line {number}")
        if after_empty_row:
            findings.note("Skipped empty rows inside the table.")
            after_empty_row = False
        if held:
            yield held
        elif _EXCEL_SEPARATOR_HINT.match(text):
            continue
        held = (number, text)
    if held and _TOTALS.match(held[1]):
        findings.note("Skipped the last row, which holds totals.")
    elif held:
        yield held


def _join_quoted_lines(text: str, lines: Iterator[Line], place: str) -> str:
    """Return `text` joined with the following lines, up to the one that closes its open quote."""
    for _, more in itertools.islice(lines, _MAX_LINES_IN_A_CELL):
        text = f"{text} {more}"
        if more.count('"') % 2 and len(text) <= limits.MAX_LINE_CHARACTERS:
            return text
    raise InputError(f"{place}, opens a quote that is never closed. Close it or remove it.")


def _take(lines: Iterator[Line], characters: int, most: int | None = None) -> list[Line]:
    """Return the next lines: about this many characters, but at least three lines and at most `most`."""
    taken = []
    for line in itertools.islice(lines, most):
        taken.append(line)
        characters -= len(line[1]) + 50  # a short line costs far more memory than its text
        if characters < 0 and len(taken) > 2:
            break
    return taken


def _parse(block: list[Line], separator: str, header: list[str], name: object) -> Chunk:
    """Return the lines' cells. Arrow splits regular lines at once; other lines are made regular first."""
    line_numbers = [number for number, _ in block]
    if separator != WHITESPACE:
        try:
            return Chunk(header, _split_with_arrow([text for _, text in block], separator, len(header)), line_numbers)
        except pa.ArrowInvalid:
            pass
    tidy = [_tab_separated(line, separator, len(header), name) for line in block]
    return Chunk(header, _split_with_arrow(tidy, "\t", len(header), quoted=False), line_numbers)


def _tab_separated(line: Line, separator: str, width: int, name: object) -> str:
    """Return the line with tabs between exactly `width` cells. Only empty cells past the end may be dropped."""
    number, text = line
    cells = text.split() if separator == WHITESPACE and '"' not in text else split(text, separator)
    if len(cells) < width or any(cells[width:]):
        cure = "--separator or --decimal" if any(map(numbers.is_number, cells)) else "--skip-rows"
        raise InputError(
            f"{name}, line {number}, has {len(cells)} field(s) where the other rows have {width}: '{text[:60]}'. "
            f"Mend or remove that line; if the table was misread, pass {cure}."
        )
    return "\t".join(cell.replace("\t", " ") for cell in cells[:width])


def _split_with_arrow(texts: list[str], separator: str, width: int, quoted: bool = True) -> list[pa.Array]:
    """Return each column's cells as text. Raise `ArrowInvalid` unless every line has `width` cells."""
    names = columns.positional_names(width)
    data = "\n".join([*texts, ""]).encode(errors="replace")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(delimiter=separator, quote_char='"' if quoted else False, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if table.num_rows != len(texts):
        raise pa.ArrowInvalid("a quote runs over the end of a line")
    return [column.combine_chunks() for column in table.columns]
