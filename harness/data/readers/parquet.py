"""The reader of Parquet tables."""

import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers.cells import Chunk
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Table
from harness.data.store import BLOCK_BYTES


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the rows of each series in a Parquet file."""
    return Table(lambda: parquet_chunks(path), source, findings, path).rows()


def parquet_chunks(path: Path) -> Iterator[Chunk]:
    """Yield the table's cells, a block of rows at a time."""
    with open_checked(path) as file:
        row = 1
        for batch in file.iter_batches(max(1024, BLOCK_BYTES // (8 * _width(file))), use_threads=False):
            if batch.num_rows:
                yield chunk_of(batch, row)
            row += batch.num_rows


def open_checked(path: Path) -> pyarrow.parquet.ParquetFile:
    """Return the open file, or raise if it is beyond a limit."""
    file = pyarrow.parquet.ParquetFile(pa.OSFile(os.fsencode(path)), pre_buffer=False)
    limits.check_channels(_width(file), path)
    limits.check_expansion(path.stat().st_size, file.metadata.num_rows * _width(file) * 4, path)
    return file


def _width(file: pyarrow.parquet.ParquetFile) -> int:
    return max(1, int(file.metadata.num_columns))


def chunk_of(batch: pa.RecordBatch, first_row: int) -> Chunk:
    header = []
    cells = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if not name.startswith("__index_level_"):  # as pandas calls an index that has no name
            header.append(name)
            cells.append(column.dictionary_decode() if pa.types.is_dictionary(column.type) else column)
    return Chunk(header, cells, range(first_row, first_row + batch.num_rows))
