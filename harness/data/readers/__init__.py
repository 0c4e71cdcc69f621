"""The file readers, and the choice among them by a file's suffix.

Each reader is a module with a function `read(path, source, findings)` that yields `Rows`. It is imported only when it
is needed, and so are its libraries. The readers of tables all go through `table.py`.
"""

import contextlib
import importlib
import itertools
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from harness.data.file_source import LabelSource, Source
from harness.data.formats import reader_of
from harness.data.readers.rows import Findings, Rows
from harness.errors import InputError, Unavailable

_SMALL_BYTES = 2**20
# The readers whose library is not installed with twinbench.
_OPTIONAL_LIBRARIES = {"audio": "soundfile", "edf": "edfio", "matlab": "pymatreader"}


def read_files(files: Sequence[Path], source: Source, findings: Findings) -> Iterator[tuple[Path, Iterator[Rows]]]:
    """Yield each file with its rows, which must be taken before the next file is."""

    def small_table_kind(path: Path) -> str | None:
        reader = reader_of(path)
        is_table = (
            reader in ("delimited", "parquet") and source.layout != "rows" and not isinstance(source, LabelSource)
        )
        return reader if is_table and path.stat().st_size < _SMALL_BYTES else None

    for kind, group in itertools.groupby(files, small_table_kind):
        if kind:
            from harness.data.readers.small_files import read_together

            yield from read_together(list(group), source, findings)
        else:
            yield from ((path, read_file(path, source, findings)) for path in group)


def read_file(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the rows of one file."""
    reader = _import_reader(path)
    with explaining_read_errors(path):
        yield from reader.read(path, source, findings)


def _import_reader(path: Path) -> ModuleType:
    name = reader_of(path)
    if module := sys.modules.get(f"{__name__}.{name}"):  # for thousands of files, even a repeated import is slow
        return module
    try:
        return importlib.import_module(f".{name}", __name__)
    except ModuleNotFoundError as error:
        library = _OPTIONAL_LIBRARIES.get(name)
        if library is None or error.name != library:
            raise
        raise Unavailable(f"Reading {path} needs the library {library}. Run: pip install {library}") from None


@contextlib.contextmanager
def explaining_read_errors(path: Path) -> Iterator[None]:
    """Refuse an empty file, and turn what a library raises on an unreadable one into an `InputError`."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Remove it, or name the other files.")
        yield
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied. Make it readable.") from None
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} is damaged, or not what its name says ({cause}). Export or copy it again.") from None
