"""Clips with a table that labels them."""

import dataclasses
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from harness.data.file_source import TEXT_SUFFIXES, Source, suffix_of
from harness.data.ingest import read_data
from harness.data.readers import columns, guarded
from harness.data.readers.delimited import text_chunks
from harness.data.readers.lines import read_lines
from harness.data.readers.parquet import parquet_chunks
from harness.data.readers.rows import Findings
from harness.data.readers.workbook import sheet_chunks
from harness.data.store import SeriesStore
from harness.errors import InputError, listed

_FILE_COLUMNS = ("path", "file", "filename")
_SERIES_COLUMNS = ("sequence_id", "series", "id")
_LABEL_COLUMNS = ("label", "sign", "phrase", "class")
_USUAL_NAMES = ("labels", "train")


def read_labelled(source: Source) -> tuple[SeriesStore, list[str]]:
    """The series and the label of each. The table is `source.labels`, or is found among the files."""
    files, _ = source.files()
    table_path = Path(source.labels) if source.labels else _table_among(files)
    table = _read_table(table_path)
    paths, keys = (
        next((table[name] for name in names if name in table), None) for names in (_FILE_COLUMNS, _SERIES_COLUMNS)
    )
    texts = next((table[name] for name in _LABEL_COLUMNS if name in table), None)
    if texts is None or (paths or keys) is None:
        raise InputError(
            f"{table_path} has the columns {listed(table)}. A table of labels needs one of {listed(_LABEL_COLUMNS)}, "
            f"and one of {listed(_FILE_COLUMNS + _SERIES_COLUMNS)} to say which clip is meant."
        )
    paths = paths and [path.replace("\\", "/") for path in paths]
    if files == [table_path] and paths:  # the table alone was given, and it lists the files
        source = dataclasses.replace(source, paths=[table_path.parent / path for path in dict.fromkeys(paths)])
    store = read_data(dataclasses.replace(source, labels=table_path))
    by_name: defaultdict[str, set[str]] = defaultdict(set)
    for row, text in enumerate(texts):
        names = [keys[row]] if keys else []
        if paths and not (keys and source.series_by):
            names += [str((table_path.parent / paths[row]).resolve()), Path(paths[row]).name]
        for name in names:
            by_name[name].add(text)
    return store, [_label_of(name, by_name, table_path, bool(source.series_by)) for name in store.names]


def _table_among(files: list[Path]) -> Path:
    tables = [file for file in files if file.name.lower().partition(".")[0] in _USUAL_NAMES]
    if len(files) == 1 and suffix_of(files[0]) in TEXT_SUFFIXES:
        return files[0]
    if len(tables) != 1:
        raise InputError("The clips need labels. Pass --labels TABLE, a table with the columns path and label.")
    return tables[0]


def _read_table(path: Path) -> dict[str, list[str]]:
    if not path.is_file():
        raise InputError(f"No such table of labels: {path}. Check the path given to --labels.")
    source, findings = Source(path, header=True, decimal="."), Findings()
    with guarded(path):
        if suffix_of(path) in TEXT_SUFFIXES:
            lines = [line for line in read_lines(path, None) if line.strip()]
            separator = max("\t;,|", key=(lines or [""])[0].count)
            chunks = list(text_chunks(lines, dataclasses.replace(source, separator=separator), findings, path))
        else:
            chunks = list(
                parquet_chunks(path) if suffix_of(path) in (".parquet", ".pq") else sheet_chunks(path, source, findings)
            )
        table: defaultdict[str, list[str]] = defaultdict(list)
        for chunk in chunks:
            for name, cells in zip(columns.distinct_names(chunk.header), chunk.cells, strict=True):
                table[columns.key(name)] += [(cell or "").strip() for cell in cells.cast(pa.string()).to_pylist()]
    return dict(table)


def _label_of(series: str, by_name: dict[str, set[str]], table: Path, keyed: bool) -> str:
    """By the series' own key; else by the file's path, name or stem."""
    file = Path(series)
    names = [series.rpartition("#")[2]] if keyed else [str(file.resolve()), file.name, file.name.partition(".")[0]]
    found = next((by_name[name] - {""} for name in names if name in by_name), set())
    if len(found) != 1:
        problem = f"several labels ({listed(sorted(found))})" if found else "no label"
        raise InputError(f"{table} has {problem} for {series}. Give it one, or leave the clip out of --data.")
    return next(iter(found))
