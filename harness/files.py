"""Writing files so that none is ever left half written."""

import json
import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import FULL_DISK

PathLike = str | os.PathLike[str]
_UNFINISHED = re.compile(r"\.(?P<name>.+)\.[0-9]+\.(?P<state>partial|replaced)")


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """Put `path` into the error of a full disk, which by itself does not say what was being written."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK and (error.filename is None or _UNFINISHED.search(str(error.filename))):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def _unfinished(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.{state}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended without error."""
    partial = _unfinished(path, "partial")
    try:
        with naming_a_full_disk(path):
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write the file so that it holds either all the new content or what it held before."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block has ended without error."""
    partial, replaced = _unfinished(path, "partial"), _unfinished(path, "replaced")
    try:
        with naming_a_full_disk(path):
            partial.mkdir(parents=True)
            yield partial
        if path.exists():
            path.rename(replaced)  # if the process is killed now, `clear_unfinished` brings it back
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(replaced, ignore_errors=True)


def clear_unfinished(folder: Path) -> None:
    """Remove what a killed process was writing in the folder, and bring back what it was about to replace."""
    for path in folder.iterdir():
        if match := _UNFINISHED.fullmatch(path.name):
            if match["state"] == "replaced" and not (folder / match["name"]).exists():
                path.rename(folder / match["name"])
            elif path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


def to_json(document: object) -> str:
    """Return the document as strict JSON, in which a number that is not finite becomes null."""
    return json.dumps(_finite(document), indent=1, allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    """Return a copy of the value with None for each NaN and infinity in it."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def spreadsheet_text(text: str) -> str:
    """Return the text as a CSV cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
