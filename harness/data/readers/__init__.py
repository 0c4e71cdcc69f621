"""The file readers, and the choice among them by a file's suffix.

Each reader is a module with a function `read(path, source, findings)` that yields `Rows`. It is imported only when it
is needed, and so are its libraries. The readers of tables all go through `table.py`.
"""

import contextlib
import importlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from harness.data.file_source import NUMPY_SUFFIXES, PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, Source, suffix_of
from harness.data.readers.rows import Findings, Rows
from harness.errors import InputError

_READERS = {
    **dict.fromkeys(WORKBOOK_SUFFIXES, "workbook"),
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys(NUMPY_SUFFIXES, "numpy_arrays"),
    ".ts": "ts_format",
}


def read_file(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the rows of one file. A file with an unknown suffix is read as a text table."""
    module = _READERS.get(suffix_of(path), "delimited")
    reader = importlib.import_module(f"{__name__}.{module}")
    with explaining_read_errors(path):
        yield from reader.read(path, source, findings)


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
