"""The table that gives the label of each file or series."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from harness.data.file_source import Source
from harness.data.formats import PARQUET_SUFFIXES, TEXT_SUFFIXES, suffix_of
from harness.data.readers import columns, explaining_read_errors
from harness.data.readers.cells import Chunk
from harness.data.readers.delimited import TextTable
from harness.data.readers.lines import read_lines
from harness.data.readers.parquet import parquet_chunks
from harness.data.readers.rows import Findings
from harness.data.readers.workbook import sheet_table
from harness.errors import InputError, listed

_FILE_COLUMNS = ("path", "file", "filename")
_SERIES_COLUMNS = ("sequence_id", "series", "id")
_LABEL_COLUMNS = ("label", "sign", "phrase", "class")
_USUAL_NAMES = ("labels", "train")


class LabelTable:
    """A table with a column of labels, and one of files or of the keys that `--series-by` splits a table by."""

    def __init__(self, path: Path) -> None:
        self.path = path
        table = _read_table(path)
        self.labels = _first_column(table, _LABEL_COLUMNS)
        self.files = [file.replace("\\", "/") for file in _first_column(table, _FILE_COLUMNS)]
        self.keys = _first_column(table, _SERIES_COLUMNS)
        if not self.labels or not (self.files or self.keys):
            raise InputError(
                f"{path} has the columns {listed(table)}. A table of labels needs one of {listed(_LABEL_COLUMNS)}, "
                f"and one of {listed(_FILE_COLUMNS + _SERIES_COLUMNS)} to say which clip is meant."
            )

    def labels_of(self, series_names: Sequence[str], source: Source) -> list[str]:
        """Return the label of each series that was read from the source."""
        by_name: defaultdict[str, set[str]] = defaultdict(set)
        for row, label in enumerate(self.labels):
            if self.keys:
                by_name[self.keys[row]].add(label)
            if self.files and not (self.keys and source.series_by):
                by_name[str((self.path.parent / self.files[row]).resolve())].add(label)
                by_name[Path(self.files[row]).name].add(label)
        if source.missing == "split":  # a piece is named after its series and its first row
            series_names = [re.sub(r"@[0-9]+$", "", name) for name in series_names]
        return [_label_of(name, by_name, self.path, bool(source.series_by)) for name in series_names]


def with_label_table(source: Source) -> Source:
    """Return the source with its table of labels, which is found among its files unless it names one."""
    if source.labels:
        return source
    files, _ = source.files()
    path = _find_table(files)
    if files == [path] and (listed_files := LabelTable(path).files):  # the table alone was given
        source = dataclasses.replace(source, paths=[path.parent / file for file in dict.fromkeys(listed_files)])
    return dataclasses.replace(source, labels=path)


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
