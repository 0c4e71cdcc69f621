"""The user's files, and how to read them."""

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
SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".pq", ".npy", ".npz", ".ts")
_DOCUMENTS = re.compile(r"(readme|licen[cs]e|notice)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    """Files, folders or globs, with the options of `twinbench data`. None means: work it out from the file."""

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
        assert isinstance(self.paths, tuple)
        return list(self.paths)

    def files(self) -> tuple[list[Path], list[str]]:
        """The files to read, in a fixed order, and notes on what was passed over."""
        files: dict[Path, Path] = {}
        ignored: list[Path] = []
        for given in self.given_paths():
            for path in _matches(given):
                inside = _visible_files(path) if path.is_dir() else [path]
                wanted = [file for file in inside if file == path or _holds_data(file)]
                if not wanted:
                    raise InputError(f"{path} holds no data files. These are read: {', '.join(SUFFIXES)}, and .gz.")
                ignored += sorted(set(inside) - set(wanted))
                files.update({file.resolve(): file for file in wanted})
        if self.labels is not None:
            files.pop(Path(self.labels).resolve(), None)
        if not files:
            raise InputError("No data was given. Name a file, a folder or a glob.")
        notes = [f"Not read, as they are no data files: {listed(file.name for file in ignored)}."] if ignored else []
        return list(files.values()), notes


def as_source(data: Source | PathLike | None) -> Source | None:
    return data if data is None or isinstance(data, Source) else Source(data)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _matches(given: str) -> list[Path]:
    path = os.path.expanduser(given)
    found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not found:
        raise InputError(f"No such file or folder: {given}. Check the path; quote it if it has spaces.")
    for match in found:
        if not (os.path.isfile(match) or os.path.isdir(match)):
            raise InputError(f"{match} is not a regular file. Save the data to a file and name that.")
    return sorted(map(Path, found), key=_natural_order)


def _visible_files(folder: Path) -> list[Path]:
    # '~$' marks the lock file of an open workbook.
    hidden = (".", "~$", "__MACOSX")
    inside = (path for path in folder.rglob("*") if path.is_file())
    visible = [path for path in inside if not any(part.startswith(hidden) for part in path.relative_to(folder).parts)]
    return sorted(visible, key=_natural_order)


def _holds_data(path: Path) -> bool:
    return suffix_of(path) in SUFFIXES and not _DOCUMENTS.match(path.name)


def _natural_order(path: Path) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]
