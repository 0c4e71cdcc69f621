"""The reader of spreadsheets.

A sheet is turned into lines and read as a text table, so that titles and empty rows are treated alike in both.
"""

import contextlib
import dataclasses
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers.delimited import TextTable
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Table
from harness.errors import InputError, listed, unknown_name

_EXTENT = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+[0-9]+:([A-Z]+)([0-9]+)"')
_FEW_CELLS = 1_000_000
_ROWS_SEARCHED_FOR_NUMBERS = 200
# A single cell below so many empty rows is no part of the table.
_STRAY_DISTANCE = 100

SheetRows = Iterable[Sequence[object]]


class _Workbook(NamedTuple):
    sheet_names: list[str]
    rows_of: Callable[[str, int | None], SheetRows]
    """Returns a sheet's rows from its first on, and at most so many."""


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the rows of each series on the workbook's sheet of data."""
    return Table(sheet_table(path, source, findings).chunks, source, findings, path).rows()


def sheet_table(path: Path, source: Source, findings: Findings) -> TextTable:
    """Return the workbook's sheet of data as a text table."""
    _check_size(path)
    with _open_sparse(path) if _is_mostly_empty(path) else _open_dense(path) as workbook:
        lines = _lines(workbook.rows_of(_sheet_name(workbook, source, findings, path), None), findings)
    return TextTable(lambda: lines, dataclasses.replace(source, separator="\t"), findings, path, is_sheet=True)


@contextlib.contextmanager
def _open_dense(path: Path) -> Iterator[_Workbook]:
    """Open it with calamine, which is quick, but holds every cell up to the last one that is used."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            yield _Workbook(
                book.sheet_names,
                lambda name, most: book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=most),
            )
    except CalamineError as error:
        raise ValueError(str(error)) from None


@contextlib.contextmanager
def _open_sparse(path: Path) -> Iterator[_Workbook]:
    """Open it with openpyxl, which is ten times as slow, but holds one row at a time."""
    import openpyxl

    def rows_of(name: str, most: int | None) -> SheetRows:
        book[name].reset_dimensions()
        for row in book[name].iter_rows(max_row=most):
            yield ["" if cell.value is None or cell.data_type == "e" else cell.value for cell in row]

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # they are about styles
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        yield _Workbook([sheet.title for sheet in book.worksheets], rows_of)


def _is_mostly_empty(path: Path) -> bool:
    """Return whether a sheet of an xlsx file reaches over far more cells than it can hold, as with one stray cell."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as content:
                extent = _EXTENT.search(content.read(4096))
            if extent:
                width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(extent[1])))
                if width * int(extent[2]) > max(_FEW_CELLS, member.file_size // 10):
                    return True
    return False


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(path.stat().st_size, unpacked, path)
        if unpacked > limits.MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to over 1 GiB, the limit for workbooks. Save it as CSV or Parquet.")


def _sheet_name(workbook: _Workbook, source: Source, findings: Findings, path: Path) -> str:
    """Return the sheet that the user named, or else the only one that holds a table of numbers."""
    if source.sheet is not None:
        if source.sheet not in workbook.sheet_names:
            raise InputError(f"{path}: {unknown_name('sheet', source.sheet, workbook.sheet_names)}")
        return source.sheet

    def has_numbers(name: str) -> bool:
        rows = workbook.rows_of(name, _ROWS_SEARCHED_FOR_NUMBERS)
        return sum(any(isinstance(cell, float | int) for cell in row) for row in rows) > 1

    if len(workbook.sheet_names) == 1:
        return workbook.sheet_names[0]
    tables = [name for name in workbook.sheet_names if has_numbers(name)]
    if not tables:
        tables = workbook.sheet_names[:1]
    if len(tables) > 1:
        raise InputError(f"{path} has numbers on several sheets: {listed(tables)}. Choose one with --sheet.")
    findings.note(f"Read the sheet '{tables[0]}'; no other holds a table of numbers.")
    return tables[0]


def _lines(rows: SheetRows, findings: Findings) -> list[str]:
    """Return a line for each row, all with one number of tabs. An empty row stays, so that line numbers hold."""
    lines: list[str] = []
    for index, row in enumerate(rows):
        line = "\t".join(map(_text, row)).rstrip("\t")
        if not line:
            continue
        empty_rows = index - len(lines)
        if lines and empty_rows >= _STRAY_DISTANCE and "\t" not in line.lstrip("\t") and "\t" in lines[-1].strip():
            findings.note(f"Skipped a single cell in row {index + 1:,}, far below the table.")
        else:
            lines += [*[""] * empty_rows, line]
    tabs = max((line.count("\t") for line in lines), default=0)
    return [line + "\t" * (tabs - line.count("\t")) if line else "" for line in lines]


def _text(cell: object) -> str:
    """Return the cell as text that has no tab, line break or double quote."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).replace('"', "'").split())
