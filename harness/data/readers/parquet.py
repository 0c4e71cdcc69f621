"""The reader of Parquet tables."""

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
    with pyarrow.parquet.ParquetFile(path, pre_buffer=False) as file:
        width = max(1, len(file.schema_arrow))
        limits.check_channels(width, path)
        limits.check_expansion(path.stat().st_size, file.metadata.num_rows * width * 4, path)
        # pandas stores an unnamed index under this prefix.
        header = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        row = 1
        for batch in file.iter_batches(max(1024, BLOCK_BYTES // (8 * width)), use_threads=False):
            kept = [cells for name, cells in zip(batch.schema.names, batch.columns, strict=True) if name in header]
            cells = [column.dictionary_decode() if pa.types.is_dictionary(column.type) else column for column in kept]
            if batch.num_rows:
                yield Chunk(header, cells, range(row, row + batch.num_rows))
            row += batch.num_rows
