"""Reading landmark clips together with the table that gives their labels."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from harness.data.file_source import Source
from harness.data.formats import PARQUET_SUFFIXES, TEXT_SUFFIXES, suffix_of
from harness.data.ingest import read_data
from harness.data.readers import columns, explaining_read_errors
from harness.data.readers.cells import Chunk
from harness.data.readers.delimited import TextTable
from harness.data.readers.lines import read_lines
from harness.data.readers.parquet import parquet_chunks
from harness.data.readers.rows import Findings
from harness.data.readers.workbook import sheet_table
from harness.data.store import SeriesStore
from harness.errors import InputError, listed

_FILE_COLUMNS = ("path", "file", "filename")
_SERIES_COLUMNS = ("sequence_id", "series", "id")
_LABEL_COLUMNS = ("label", "sign", "phrase", "class")
_USUAL_NAMES = ("labels", "train")


def read_labelled(source: Source) -> tuple[SeriesStore, list[str]]:
    """Return the series and the label of each. The table is `source.labels`, or is found among the files."""
    files, _ = source.files()
    table_path = Path(source.labels) if source.labels else _find_table(files)
    table = _read_table(table_path)
    labels = _first_column(table, _LABEL_COLUMNS)
    paths = [path.replace("\\", "/") for path in _first_column(table, _FILE_COLUMNS)]
    keys = _first_column(table, _SERIES_COLUMNS)
    if not labels or not (paths or keys):
        raise InputError(
            f"{table_path} has the columns {listed(table)}. A table of labels needs one of {listed(_LABEL_COLUMNS)}, "
            f"and one of {listed(_FILE_COLUMNS + _SERIES_COLUMNS)} to say which clip is meant."
        )
    if files == [table_path] and paths:  # the table alone was given, and it lists the files
        source = dataclasses.replace(source, paths=[table_path.parent / path for path in dict.fromkeys(paths)])
    store = read_data(dataclasses.replace(source, labels=table_path))

    by_name: defaultdict[str, set[str]] = defaultdict(set)
    for row, label in enumerate(labels):
        if keys:
            by_name[keys[row]].add(label)
        if paths and not (keys and source.series_by):
            by_name[str((table_path.parent / paths[row]).resolve())].add(label)
            by_name[Path(paths[row]).name].add(label)
    return store, [_label_of(name, by_name, table_path, bool(source.series_by)) for name in store.names]


def _first_column(table: dict[str, list[str]], names: Sequence[str]) -> list[str]:
    """Return the cells of the first of these columns that the table has, or no cells."""
    return next((table[name] for name in names if name in table), [])


def _find_table(files: list[Path]) -> Path:
    """Return the table of labels: the only file if that is a text table, or else the one with a usual name."""
    tables = [file for file in files if file.name.lower().partition(".")[0] in _USUAL_NAMES]
    if len(files) == 1 and suffix_of(files[0]) in TEXT_SUFFIXES:
        return files[0]
    if len(tables) != 1:
        raise InputError("The clips need labels. Pass --labels TABLE, a table with the columns path and label.")
    return tables[0]


def _read_table(path: Path) -> dict[str, list[str]]:
    """Return each column's cells as text, by the column's name in lower case."""
    if not path.is_file():
        raise InputError(f"No such table of labels: {path}. Check the path given to --labels.")
    table: defaultdict[str, list[str]] = defaultdict(list)
    with explaining_read_errors(path):
        for chunk in _read_chunks(path):
            for name, cells in zip(columns.distinct_names(chunk.header), chunk.cells, strict=True):
                table[columns.key(name)] += [(cell or "").strip() for cell in cells.cast(pa.string()).to_pylist()]
    return dict(table)


def _read_chunks(path: Path) -> list[Chunk]:
    source = Source(path, header=True, decimal=".")
    if suffix_of(path) in PARQUET_SUFFIXES:
        return list(parquet_chunks(path))
    if suffix_of(path) not in TEXT_SUFFIXES:
        return list(sheet_table(path, source, Findings()).chunks())
    lines = [line for line in read_lines(path, None) if line.strip()]
    # The usual search for the separator goes by numbers, which a table of labels may lack.
    header = lines[0] if lines else ""
    separator = max("\t;,|", key=header.count)
    return list(TextTable(lambda: lines, dataclasses.replace(source, separator=separator), Findings(), path).chunks())


def _label_of(series: str, by_name: dict[str, set[str]], table: Path, keyed: bool) -> str:
    """Return a series' label. It is looked up by its --series-by key, or else by its file's path, name or stem."""
    file = Path(series)
    names = [series.rpartition("#")[2]] if keyed else [str(file.resolve()), file.name, file.name.partition(".")[0]]
    found = next((by_name[name] - {""} for name in names if name in by_name), set())
    if len(found) != 1:
        problem = f"several labels ({listed(sorted(found))})" if found else "no label"
        raise InputError(f"{table} has {problem} for {series}. Give it one, or leave the clip out of --data.")
    return next(iter(found))
