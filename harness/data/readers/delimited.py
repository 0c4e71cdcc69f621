"""The reader of text tables: CSV, TSV and columns between whitespace.

`text_layout` finds the separator and the header. Arrow then splits the lines into cells, a block at a time.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns, numbers
from harness.data.readers.cells import Chunk
from harness.data.readers.lines import read_lines
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Table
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
_EXCEL_HINT = re.compile(r"sep=.\W*$")
# A spreadsheet's error cells start with # too.
_COMMENT = re.compile(r"#(?!N/A|DIV/0|VALUE|REF|NUM|NAME|NULL)")
_SKIPPED_COMMENTS = "Skipped lines that start with #."
TOTALS = re.compile(r"\W*(grand total|totals?|sum|mean|average)\W", re.IGNORECASE)


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the rows of each series in a text table."""
    text = TextTable(lambda: read_lines(path, source.encoding), source, findings, path)
    return Table(text.chunks, source, findings, path).rows()


class TextTable:
    """Lines of text whose layout has been worked out. `open_texts` returns the lines, each time it is called."""

    def __init__(
        self,
        open_texts: Callable[[], Iterable[str]],
        source: Source,
        findings: Findings,
        name: object,
        is_sheet: bool = False,
    ) -> None:
        self.open_texts = open_texts
        self.source = source
        self.findings = findings
        self.name = name
        lines, comments = self._open()
        head = _take(lines, _HEAD_CHARACTERS, _HEAD_LINES)
        if not head:
            raise InputError(f"{name} has no rows. Remove it, or name the other files.")
        self._unread: Iterator[Line] | None = itertools.chain(head, lines)
        self.separator = find_separator(head, source)
        self.layout = find_layout(head, comments, self.separator, source, name)
        if self.layout.width > 1 and not is_sheet:
            findings.note(f"Separator: {SEPARATOR_NAMES.get(self.separator, self.separator)}.")
        for note in self.layout.notes:
            findings.note(note)
        if any(number != self.layout.header_line for number, _ in comments):
            findings.note(_SKIPPED_COMMENTS)

    def chunks(self) -> Iterator[Chunk]:
        """Yield the table's cells as text, without its titles, comments and empty rows."""
        lines, self._unread = self._unread or self._open()[0], None
        lines = itertools.dropwhile(lambda line: line[0] < self.layout.first_line, lines)
        while block := _take(lines, _BLOCK_CHARACTERS):
            yield self.parse(block)

    def parse(self, block: list[Line]) -> Chunk:
        """Return the lines' cells. Arrow splits regular lines at once; other lines are made regular first."""
        width = self.layout.width
        header = self.layout.header or [""] * width
        line_numbers = [number for number, _ in block]
        if self.separator != WHITESPACE:
            texts = [text for _, text in block]
            with contextlib.suppress(pa.ArrowInvalid):
                return Chunk(header, _split_with_arrow(texts, self.separator, width), line_numbers)
        tidy = [self._tab_separated(line) for line in block]
        return Chunk(header, _split_with_arrow(tidy, "\t", width, quoted=False), line_numbers)

    def _open(self) -> tuple[Iterator[Line], list[Line]]:
        """Return the lines of the table, and a list that fills with the first comments. One may be the header."""
        lines: Iterator[Line] = itertools.islice(enumerate(self.open_texts(), 1), self.source.skip_rows, None)
        lines = itertools.dropwhile(lambda line: not line[1].strip(_FILLER) or _EXCEL_HINT.match(line[1]), lines)
        first = list(itertools.islice(lines, 1))
        comments: list[Line] = []
        if self.source.header and first and _COMMENT.match(first[0][1]):
            return itertools.chain(first, content_lines(lines, self.findings, self.name)), comments
        return content_lines(itertools.chain(first, lines), self.findings, self.name, comments), comments

    def _tab_separated(self, line: Line) -> str:
        """Return the line with tabs between exactly as many cells as the table has columns.

        Only empty cells past the end may be dropped, and only a row that is a whole series may be short.
        """
        number, text = line
        width = self.layout.width
        cells = text.split() if self.separator == WHITESPACE and '"' not in text else split(text, self.separator)
        if self.source.layout == "rows":
            cells += [""] * (width - len(cells))
        if len(cells) < width or any(cell.strip(";") for cell in cells[width:]):
            cure = "--separator or --decimal" if any(map(numbers.is_number, cells)) else "--skip-rows"
            raise InputError(
                f"{self.name}, line {number}, has {len(cells)} field(s) where the other rows have {width}: "
                f"'{text[:60]}'. Mend or remove that line; if the table was misread, pass {cure}."
            )
        return "\t".join(cell.replace("\t", " ") for cell in cells[:width])


def content_lines(
    lines: Iterator[Line], findings: Findings, name: object, comments: list[Line] | None = None
) -> Iterator[Line]:
    """Yield the lines without empty rows, comments and a last row of totals.

    Comments near the top are added to `comments`, and it is for the caller to tell of them.
    """
    # Each line is held back until the next has been seen, since only then is it known not to be the last.
    held: Line | None = None
    after_empty_row = False
    for number, text in lines:
        if not text.strip(_FILLER):
            after_empty_row = held is not None
            continue
        if text[0] == "#" and _COMMENT.match(text):
            if comments is not None and (held is None or held[0] < _HEAD_LINES):
                comments.append((number, text))
            else:
                findings.note(_SKIPPED_COMMENTS)
            continue
        if '"' in text and text.count('"') % 2 and _OPEN_QUOTE.search(text):
            text = _join_quoted_lines(text, lines, f"{name}, line {number}")
        if after_empty_row:
            findings.note("Skipped empty rows inside the table.")
            after_empty_row = False
        if held:
            yield held
        held = (number, text)
    if held and TOTALS.match(held[1]):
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
