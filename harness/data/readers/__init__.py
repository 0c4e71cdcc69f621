"""One reader for each kind of file. Each yields `Rows`; the libraries they need load only when used."""

import contextlib
import importlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from harness.data.file_source import Source, suffix_of
from harness.data.readers.rows import Findings, Rows
from harness.errors import InputError

_READERS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "workbook"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    ".ts": "ts",
}


def read_file(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    reader = importlib.import_module(f"{__name__}.{_READERS.get(suffix_of(path), 'delimited')}")
    with guarded(path):
        yield from reader.read(path, source, findings)


@contextlib.contextmanager
def guarded(path: Path) -> Iterator[None]:
    """Turn what a library raises on an unreadable file into a message."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. Remove it, or name the other files.")
        yield
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied. Make it readable.") from None
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path} is damaged, or not what its name says ({cause}). Export or copy it again.") from None
