"""Finding the data files that paths, folders and globs stand for."""

import functools
import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness.data.formats import READERS, SPECIALISED_READERS, is_table, suffix_of
from harness.errors import InputError, listed
from harness.files import PathLike

# '~$' marks the lock file of an open workbook.
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_DOCUMENTS = re.compile(r"(readme|licen[cs]e|notice)\b", re.IGNORECASE)
_PART = "(train|training|test|val|valid|validation|dev|data|true)"
_LABELS = re.compile(rf"({_PART}[ _-]?)?(y|labels?|targets?|class(es)?)([ _-]?{_PART})?", re.IGNORECASE)
_DIGITS = re.compile(r"([0-9]+)")


def find_files(given_paths: Sequence[str], labels: PathLike | None) -> tuple[list[Path], list[str]]:
    """Return the files to read, in a fixed order, and notes on the files that were passed over."""
    real_folder = functools.cache(os.path.realpath)  # one may hold thousands of files

    def real_path(file: PathLike) -> str:
        folder, name = os.path.split(file)
        return os.path.realpath(file) if os.path.islink(file) else os.path.join(real_folder(folder), name)

    by_real_path: dict[str, Path] = {}
    notes = []
    for given in given_paths:
        for path in _matching_paths(given):
            wanted, folder_notes = _data_files(path) if path.is_dir() else ([path], [])  # a named file is always data
            by_real_path |= {real_path(file): file for file in wanted}
            notes += folder_notes
    if labels is not None:
        by_real_path.pop(real_path(labels), None)
    if not by_real_path:
        raise InputError("No data was given. Name a file, a folder or a glob.")
    return list(by_real_path.values()), list(dict.fromkeys(notes))


def names_labels(name: str) -> bool:
    """Return whether this is a usual name for a column, array or file of labels, such as `y_train`."""
    return bool(_LABELS.fullmatch(name.strip()))


def natural_order(name: object) -> list[int | str]:
    """Return a sort key that compares runs of digits as numbers, so that `2.csv` comes before `10.csv`."""
    return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(str(name)))]


def _matching_paths(given: str) -> list[Path]:
    path = os.path.expanduser(given)
    found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not found:
        raise InputError(f"No such file or folder: {given}. Check the path; quote it if it has spaces.")
    for match in found:
        if not (os.path.isfile(match) or os.path.isdir(match)):
            raise InputError(f"{match} is not a regular file. Save the data to a file and name that.")
    return sorted(map(Path, found), key=natural_order)


def _data_files(folder: Path) -> tuple[list[Path], list[str]]:
    """Return a folder's data files, and notes on its other files."""
    inside = sorted(_visible_files(folder), key=natural_order)
    kinds = [_kind(file) for file in inside]
    counts = Counter(filter(None, kinds))
    if not counts:
        raise InputError(f"{folder} holds no data files. These are read: {', '.join(READERS)}, and .gz.")
    main_kind = max(counts, key=lambda kind: (counts[kind], kind == "common"))
    has_z = any(file.name.lower().startswith("z.") for file in inside)  # then y is a coordinate
    wanted = []
    passed_over: dict[str, list[str]] = {}
    for file, kind in zip(inside, kinds, strict=True):
        if kind is None:
            reason = "they are no data files"
        elif kind != main_kind:
            reason = "most files are of another format (a glob chooses)"
        elif counts[kind] > 1 and names_labels(file.stem) and not is_table(file) and not has_z:
            reason = "they seem to hold labels"
        else:
            wanted.append(file)
            continue
        passed_over.setdefault(reason, []).append(file.name)
    return wanted, [f"Not read, as {reason}: {listed(names)}." for reason, names in passed_over.items()]


def _kind(file: Path) -> str | None:
    """Return a name that the files which may be read together share, or None if this is no data file."""
    reader = READERS.get(suffix_of(file))
    if reader is None or _DOCUMENTS.match(file.name):
        return None
    return reader if reader in SPECIALISED_READERS else "common"


def _visible_files(folder: Path) -> list[Path]:
    visible = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(_HIDDEN_PREFIXES):
                continue
            if entry.is_dir(follow_symlinks=False):
                visible += _visible_files(folder / entry.name)
            elif entry.is_file():
                visible.append(folder / entry.name)
    return visible
