"""Writing files without ever leaving half of one, or replacing one unasked."""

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
    with replacing(path) as partial:
        partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def replace_folder(source: Path, target: Path) -> None:
    """Copy `source` into the place of `target`, which is never left half written."""
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    shutil.copytree(source, partial)
    shutil.rmtree(target, ignore_errors=True)
    partial.replace(target)


def to_json(document: object) -> str:
    """Strict JSON: a number that is not finite becomes null."""
    return json.dumps(_finite(document), indent=1, allow_nan=False) + "\n"


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def check_output_folder(out: PathLike | None, names: Iterable[str], overwrite: bool) -> None:
    """Refuse, before any work is done, a folder that already holds one of `names`."""
    if out is None:
        return
    if Path(out).exists() and not Path(out).is_dir():
        raise InputError(f"{out} is a file, but --out needs a folder. Choose another path.")
    for name in names:
        check_output_file(Path(out) / name, overwrite)


def check_output_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file of that name must be written. Choose another --out.")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


def make_output_folder(out: PathLike | None, label: str) -> Path:
    """Create `out`, or a new folder under `runs/` when there is none."""
    try:
        if out is not None:
            Path(out).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=out).close()
            return Path(out)
        stem = f"runs/{label}-{time.strftime('%Y%m%d-%H%M%S')}"
        Path("runs").mkdir(exist_ok=True)
        try:
            Path(stem).mkdir()
        except FileExistsError:
            return Path("runs", Path(tempfile.mkdtemp(prefix=f"{Path(stem).name}-", dir="runs")).name)
        return Path(stem)
    except OSError as error:
        raise InputError(f"Cannot write to {out or 'runs/'}: {error.strerror}. Choose another --out.") from None


def cache_folder() -> Path:
    """Where large arrays live. Not the system's temporary folder, which is often held in memory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinbench"
    folder = Path(os.environ.get("TWINBENCH_CACHE") or default).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {folder}: {error.strerror}. Set TWINBENCH_CACHE to a folder that you can write."
        ) from None
    return folder


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder in the cache that lasts as long as the block. Those that killed runs left behind are removed."""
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
