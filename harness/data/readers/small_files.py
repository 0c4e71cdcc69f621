"""Reading many small text tables at the speed of one large one.

Working out a table's encoding, layout and columns takes far longer than parsing a few rows. So that is done for one
file, and the following files that begin alike are parsed together, as more rows of it. Wherever that could give
another result than reading each alone, each is read alone.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from harness.data.file_source import Source
from harness.data.readers import explaining_read_errors, read_file
from harness.data.readers.delimited import TextTable, content_lines
from harness.data.readers.lines import encoding_of, read_lines
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Table
from harness.data.readers.text_layout import Line
from harness.errors import InputError

_JOINED_CELLS = 1_000_000
# A comment, or what pandas writes above columns that have no names.
_POSSIBLE_HEADER = re.compile(r'\s*#|\W*0\W+1\W+(2\b|$)|\W*0\W+1$|[^0-9]*[,;\t|]"?0"?$')


def read_together(files: Sequence[Path], source: Source, findings: Findings) -> Iterator[tuple[Path, Iterator[Rows]]]:
    """Yield each of these small text files with its rows."""
    group: _AlikeFiles | None = None
    for path in files:
        if group and group.add(path):
            if group.is_full():
                yield from group.take()
            continue
        if group:
            yield from group.take()
        with explaining_read_errors(path):
            group = _AlikeFiles(path, source, findings)
            rows = list(group.table.rows())
        yield path, iter(rows)
    if group:
        yield from group.take()


class _AlikeFiles:
    """A file that has been read, and the lines of later files that wait to be parsed as it was."""

    def __init__(self, path: Path, source: Source, findings: Findings) -> None:
        self.source = source
        self.findings = findings
        self.encoding = encoding_of(path, source.encoding)
        texts = list(read_lines(path, self.encoding))
        self.text = TextTable(lambda: texts, source, findings, path)
        self.table = Table(self.text.chunks, source, findings, path)
        layout = self.text.layout
        # Titles above the header may differ, as they do when they hold a date.
        self.heading = slice((layout.header_line or 1) - 1, layout.first_line - 1)
        self.heading_texts = texts[self.heading]
        self.waiting: dict[Path, list[Line]] = {}
        self.rows = 0

    def add(self, path: Path) -> bool:
        """Add the file's rows to those that wait, if it begins as the first did. Return whether it does."""
        if self.table.holds_landmarks:
            return False
        try:
            texts = list(read_lines(path, self.encoding))
            body = texts[self.heading.stop :]
            if texts[self.heading] != self.heading_texts or not body or "\ufffd" in "".join(texts):
                return False
            if self.text.layout.header is None and _POSSIBLE_HEADER.match(body[0]):
                return False
            lines = list(content_lines(enumerate(body, self.heading.stop + 1), self.findings, path))
        except (InputError, OSError, EOFError, ValueError):
            return False  # reading it alone gives the message
        if lines:
            self.waiting[path] = lines
            self.rows += len(lines)
        return bool(lines)

    def is_full(self) -> bool:
        return self.rows * self.text.layout.width >= _JOINED_CELLS

    def take(self) -> list[tuple[Path, Iterator[Rows]]]:
        """Return the waiting files with their rows, and forget them."""
        waiting, self.waiting, self.rows = self.waiting, {}, 0
        together = self._parse_together(waiting) if waiting else None
        return together or [(path, read_file(path, self.source, self.findings)) for path in waiting]

    def _parse_together(self, waiting: dict[Path, list[Line]]) -> list[tuple[Path, Iterator[Rows]]] | None:
        try:
            chunk = self.text.parse(list(itertools.chain.from_iterable(waiting.values())))
            if not self.table.suits(chunk):
                return None
            values = self.table.values(chunk)
        except InputError:
            return None
        bounds = np.cumsum([0, *map(len, waiting.values())]).tolist()
        if np.isnan(values[bounds[:-1]]).all(axis=1).any():  # a first row without a value may be a title
            return None
        parsed = []
        for path, (start, stop) in zip(waiting, itertools.pairwise(bounds), strict=True):
            own = chunk.part(start, stop) if self.table.keys else chunk
            parsed.append((path, self.table.series_of(own, values[start:stop], path)))
        return parsed
