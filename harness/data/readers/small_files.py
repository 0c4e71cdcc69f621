"""Reading many small tables at nearly the speed of one large one.

Working out a table's encoding, layout and columns takes far longer than parsing a few rows. So that is done for one
file, and the following files that begin alike are parsed together, as more rows of it. Wherever that could give
another result than reading each alone, each is read alone.
"""

import itertools
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from harness.data.file_source import Source
from harness.data.formats import reader_of
from harness.data.readers import explaining_read_errors, parquet, read_file
from harness.data.readers.cells import Chunk
from harness.data.readers.delimited import TextTable, content_lines
from harness.data.readers.lines import encoding_of, read_lines
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Table
from harness.data.readers.text_layout import Line
from harness.errors import InputError

_JOINED_CELLS = 1_000_000
# A comment, or what pandas writes above columns that have no names.
_POSSIBLE_HEADER = re.compile(r'\s*#|\W*0\W+1(\W+2\b|\W*$)|[^0-9]*[,;\t|]"?0"?$')

FileRows = tuple[Path, Iterator[Rows]]


def read_together(files: Sequence[Path], source: Source, findings: Findings) -> Iterator[FileRows]:
    """Yield each of these small files with its rows. All are text, or all are Parquet."""
    make_group = _ParquetGroup if reader_of(files[0]) == "parquet" else _TextGroup
    group: _Group | None = None
    for path in files:
        if group and group.add(path):
            if group.is_full():
                yield from group.take()
            continue
        if group:
            yield from group.take()
        with explaining_read_errors(path):
            group = make_group(path, source, findings)
            rows = list(group.table.rows())
        yield path, iter(rows)
    if group:
        yield from group.take()


class _Group(ABC):
    """A table that has been read, and the rows of later files that wait to be parsed as it was."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._waiting: dict[Path, Any] = {}
        self._rows = 0

    @abstractmethod
    def _unparsed_rows(self, path: Path) -> Any:
        """Return the file's rows, in something that has a length, or None unless it begins as the first did."""

    @abstractmethod
    def _joined(self, parts: list[Any]) -> Chunk:
        """Return the rows of several files as one chunk."""

    def add(self, path: Path) -> bool:
        """Add the file's rows to those that wait, if it is like the first. Return whether it is."""
        try:
            rows = None if self.table.holds_landmarks else self._unparsed_rows(path)
        except (InputError, OSError, EOFError, ValueError, zlib.error):
            return False  # reading it alone gives the message
        if rows is None or not len(rows):
            return False
        self._waiting[path] = rows
        self._rows += len(rows)
        return True

    def is_full(self) -> bool:
        return self._rows * len(self.table.first.header) >= _JOINED_CELLS

    def take(self) -> list[FileRows]:
        """Return the waiting files with their rows, and forget them."""
        waiting, self._waiting, self._rows = self._waiting, {}, 0
        together = self._parse_together(waiting) if waiting else None
        return together or [(path, read_file(path, self.table.source, self.table.findings)) for path in waiting]

    def _parse_together(self, waiting: dict[Path, Any]) -> list[FileRows] | None:
        try:
            chunk = self._joined(list(waiting.values()))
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


class _TextGroup(_Group):
    def __init__(self, path: Path, source: Source, findings: Findings) -> None:
        self.encoding = encoding_of(path, source.encoding)
        texts = list(read_lines(path, self.encoding))
        self.text = TextTable(lambda: texts, source, findings, path)
        super().__init__(Table(self.text.chunks, source, findings, path))
        # Titles above the header may differ, as they do when they hold a date.
        self.heading = slice((self.text.layout.header_line or 1) - 1, self.text.layout.first_line - 1)
        self.heading_texts = texts[self.heading]

    def _unparsed_rows(self, path: Path) -> list[Line] | None:
        texts = list(read_lines(path, self.encoding))
        if texts[self.heading] != self.heading_texts or "\ufffd" in "".join(texts):
            return None
        body = texts[self.heading.stop :]
        if self.text.layout.header is None and _POSSIBLE_HEADER.match(next(filter(None, body), "")):
            return None
        return list(content_lines(enumerate(body, self.heading.stop + 1), self.table.findings, path))

    def _joined(self, parts: list[list[Line]]) -> Chunk:
        return self.text.parse(list(itertools.chain.from_iterable(parts)))


class _ParquetGroup(_Group):
    def __init__(self, path: Path, source: Source, findings: Findings) -> None:
        super().__init__(Table(lambda: parquet.parquet_chunks(path), source, findings, path))
        with parquet.open_checked(path) as file:
            self.schema = file.schema_arrow

    def _unparsed_rows(self, path: Path) -> pa.Table | None:
        with parquet.open_checked(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > _JOINED_CELLS:
                return None
            rows = file.read(use_threads=False)
        return rows if rows.schema.equals(self.schema) else None

    def _joined(self, parts: list[pa.Table]) -> Chunk:
        (batch,) = pa.concat_tables(parts).combine_chunks().to_batches()
        chunk = parquet.chunk_of(batch, 1)
        return Chunk(chunk.header, chunk.cells, [row for part in parts for row in range(1, len(part) + 1)])
