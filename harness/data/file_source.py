"""`Source`: the user's data files, and the options with which to read them."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, listed, unknown_name
from harness.files import PathLike

MISSING_POLICIES = ("refuse", "interpolate", "split")
TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
NUMPY_SUFFIXES = (".npy", ".npz")
PARQUET_SUFFIXES = (".parquet", ".pq")
SUFFIXES = (*TEXT_SUFFIXES, *WORKBOOK_SUFFIXES, *PARQUET_SUFFIXES, *NUMPY_SUFFIXES, ".ts")
# '~$' marks the lock file of an open workbook.
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_DOCUMENTS = re.compile(r"(readme|licen[cs]e|notice)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """Data files and how to read them. The options are those of `twinbench data`.

    Where an option is None, the reader works it out from the file.

    Args:
        paths: A file, folder or glob, or several. A folder stands for all the data files in and below it.
        columns: The columns to read, by name or 0-based position, such as `"0-7,force"`. By default all columns of
            numbers are read, except timestamps and row numbers.
        series_by: The column, or columns, whose values split a table into series. By default a table is one series.
        missing: What to do about missing values: `"refuse"` raises, `"interpolate"` fills them linearly, and `"split"`
            cuts the series around them. By default they stay NaN.
        na: Further words or numbers that mean a missing value, such as `["?", -200]`.
        separator: What stands between a text table's cells: one character, `"tab"` or `"whitespace"`.
        decimal: The decimal mark, `"."` or `","`.
        header: Whether the first row names the columns.
        skip_rows: How many lines to skip at the top of each file.
        encoding: The encoding of text files, such as `"cp1252"`.
        sheet: The name of the sheet to read from a workbook.
        labels: For landmark clips, a table that gives each clip's label. It is not read as data.
    """

    paths: PathLike | Sequence[PathLike]
    columns: str | None = None
    series_by: str | None = None
    missing: str | None = None
    na: Sequence[str] = ()
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    sheet: str | None = None
    labels: PathLike | None = None

    def __post_init__(self) -> None:
        paths = [self.paths] if isinstance(self.paths, str | os.PathLike) else self.paths
        markers = [self.na] if isinstance(self.na, str | int | float) else self.na
        object.__setattr__(self, "paths", tuple(os.fspath(path) for path in paths))
        object.__setattr__(self, "na", tuple(str(marker).strip() for marker in markers))
        object.__setattr__(self, "labels", None if self.labels is None else os.fspath(self.labels))
        if self.missing not in (None, *MISSING_POLICIES):
            raise unknown_name("--missing policy", str(self.missing), MISSING_POLICIES)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not '{self.decimal}'.")
        if self.skip_rows < 0:
            raise InputError("--skip-rows must be 0 or more.")

    def given_paths(self) -> list[str]:
        """Return the paths and globs as they were given."""
        assert isinstance(self.paths, tuple)
        return list(self.paths)

    def files(self) -> tuple[list[Path], list[str]]:
        """Return the files to read, in a fixed order, and notes on the files that were passed over."""
        by_real_path: dict[Path, Path] = {}
        ignored: list[Path] = []
        for given in self.given_paths():
            for path in _matching_paths(given):
                wanted, others = _data_files(path)
                by_real_path.update({file.resolve(): file for file in wanted})
                ignored += others
        if self.labels is not None:
            by_real_path.pop(Path(self.labels).resolve(), None)
        if not by_real_path:
            raise InputError("No data was given. Name a file, a folder or a glob.")
        notes = []
        if ignored:
            notes.append(f"Not read, as they are no data files: {listed(file.name for file in ignored)}.")
        return list(by_real_path.values()), notes


def as_source(data: Source | PathLike | None) -> Source | None:
    """Return a path as a `Source` with the default options. A `Source` or None is returned as it is."""
    return data if data is None or isinstance(data, Source) else Source(data)


def suffix_of(path: Path) -> str:
    """Return the suffix that tells a file's format, in lower case: `.csv` for `DATA.CSV.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _matching_paths(given: str) -> list[Path]:
    path = os.path.expanduser(given)
    found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not found:
        raise InputError(f"No such file or folder: {given}. Check the path; quote it if it has spaces.")
    for match in found:
        if not (os.path.isfile(match) or os.path.isdir(match)):
            raise InputError(f"{match} is not a regular file. Save the data to a file and name that.")
    return sorted(map(Path, found), key=_natural_order)


def _data_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's data files and its other files. A file that is named directly is always data."""
    if not path.is_dir():
        return [path], []
    inside = _visible_files(path)
    wanted = [file for file in inside if _holds_data(file)]
    if not wanted:
        raise InputError(f"{path} holds no data files. These are read: {', '.join(SUFFIXES)}, and .gz.")
    return wanted, sorted(set(inside) - set(wanted))


def _visible_files(folder: Path) -> list[Path]:
    visible = []
    for path in folder.rglob("*"):
        is_hidden = any(part.startswith(_HIDDEN_PREFIXES) for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            visible.append(path)
    return sorted(visible, key=_natural_order)


def _holds_data(path: Path) -> bool:
    return suffix_of(path) in SUFFIXES and not _DOCUMENTS.match(path.name)


def _natural_order(path: Path) -> list[int | str]:
    """Return a sort key that compares runs of digits as numbers, so that `2.csv` comes before `10.csv`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]
