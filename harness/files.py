"""Writing files safely, and the folders for output, cache and scratch.

No file is left half written, and none is replaced unless the user asked for it.
"""

import json
import math
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has ended without error."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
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


def replace_folder(source: Path, target: Path) -> None:
    """Copy `source` into the place of `target`, which is never left half written."""
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial)
    shutil.rmtree(target, ignore_errors=True)
    partial.replace(target)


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


def check_output_folder(out: PathLike | None, names: Iterable[str], overwrite: bool) -> None:
    """Raise if `out` is a file, or holds one of `names` that may not be replaced.

    Commands call this first, so that no work is done in vain.
    """
    if out is None:
        return
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out} is a file, but --out needs a folder. Choose another path.")
    for name in names:
        check_output_file(Path(out) / name, overwrite)


def check_output_file(path: Path, overwrite: bool) -> None:
    """Raise if `path` is a folder, or exists and may not be replaced."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file of that name must be written. Choose another --out.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


def make_output_folder(out: PathLike | None, label: str) -> Path:
    """Create and return the folder `out` or, if that is None, a new one under `runs/` named after `label`."""
    try:
        if out is None:
            return _new_run_folder(label)
        _make_writable_folder(Path(out))
        return Path(out)
    except OSError as error:
        raise InputError(f"Cannot write to {out or 'runs/'}: {error.strerror}. Choose another --out.") from None


def _new_run_folder(label: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    folder = Path(f"runs/{label}-{time.strftime('%Y%m%d-%H%M%S')}")
    try:
        folder.mkdir()
    except FileExistsError:  # another run started in the same second
        unique = tempfile.mkdtemp(prefix=f"{folder.name}-", dir="runs")
        return Path("runs", Path(unique).name)
    return folder


def _make_writable_folder(folder: Path) -> None:
    """Create the folder if it is absent. Raise `OSError` unless a file can be written in it."""
    folder.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()


def cache_folder() -> Path:
    """Return the folder for large arrays, and create it if it is absent.

    It is not the system's temporary folder, which is often held in memory.
    """
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinbench"
    folder = Path(os.environ.get("TWINBENCH_CACHE") or default).absolute()
    try:
        _make_writable_folder(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {folder}: {error.strerror}. Set TWINBENCH_CACHE to a folder that you can write."
        ) from None
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a folder in the cache that lasts as long as the block. Remove those that killed runs left."""
    prefix = f"scratch-{os.uname().nodename}-"
    for leftover in cache_folder().glob(f"{prefix}*"):
        owner = leftover.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not _is_running(int(owner)):
            shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix=f"{prefix}{os.getpid()}-", dir=cache_folder(), ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
