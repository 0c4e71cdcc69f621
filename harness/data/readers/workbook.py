"""The reader of spreadsheets.

A sheet is turned into lines and read as a text table, so that titles and empty rows are treated alike in both.
"""

import dataclasses
import zipfile
from collections.abc import Iterator
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers.delimited import text_chunks
from harness.data.readers.rows import Findings, Rows
from harness.data.readers.table import Chunk, table_rows
from harness.errors import InputError, listed, unknown_name


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Return the rows of each series on the workbook's sheet of data."""
    return table_rows(sheet_chunks(path, source, findings), source, findings, path)


def sheet_chunks(path: Path, source: Source, findings: Findings) -> Iterator[Chunk]:
    """Yield the sheet's cells as text, without its titles, comments and empty rows."""
    _check_size(path)
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheet = workbook.get_sheet_by_name(_sheet_name(workbook, source, findings, path))
            rows = sheet.to_python(skip_empty_area=False)  # so that line numbers are the sheet's own
    except CalamineError as error:
        raise ValueError(str(error)) from None
    lines = ("\t".join(map(_text, row)) for row in rows)
    yield from text_chunks(lines, dataclasses.replace(source, separator="\t"), findings, path, is_sheet=True)


def _check_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(path.stat().st_size, unpacked, path)
        if unpacked > limits.MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} unpacks to over 1 GiB, the limit for workbooks. Save it as CSV or Parquet.")


def _sheet_name(workbook: CalamineWorkbook, source: Source, findings: Findings, path: Path) -> str:
    """Return the sheet that the user named, or else the only one that holds a table of numbers."""
    if source.sheet is not None:
        if source.sheet not in workbook.sheet_names:
            raise InputError(f"{path}: {unknown_name('sheet', source.sheet, workbook.sheet_names)}")
        return source.sheet

    def has_numbers(name: str) -> bool:
        rows = workbook.get_sheet_by_name(name).to_python(nrows=200)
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


def _text(cell: object) -> str:
    """Return the cell as text that has no tab, line break or double quote."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return " ".join(str(cell).replace('"', "'").split())
