"""The cache folder, and scratch folders that are gone after a run, or after the next one if it was killed."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.errors import InputError
from harness.files import naming_a_full_disk


def cache_folder() -> Path:
    """Return the folder for large arrays, and create it if it is absent.

    It is not the system's temporary folder, which is often held in memory.
    """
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
def scratch_folder(short: bool = False) -> Iterator[Path]:
    """Yield a folder that lasts as long as the block. Remove those that killed runs on this machine have left.

    It lies in the cache or, if its path must be `short` enough for a socket, in the system's temporary folder.
    """
    host = os.uname().nodename
    in_cache = cache_folder() / f"scratch-{host}-"
    in_system = Path(tempfile.gettempdir(), f"twinbench-{hashlib.sha256(os.fsencode(host)).hexdigest()[:6]}-")
    for start in (in_cache, in_system):
        _remove_abandoned(start)
    start = in_system if short else in_cache
    with (
        naming_a_full_disk(start.parent),
        tempfile.TemporaryDirectory(
            "", f"{start.name}{os.getpid()}-", start.parent, ignore_cleanup_errors=True
        ) as name,
    ):
        yield Path(name)


def _remove_abandoned(start: Path) -> None:
    """Remove the folders whose paths go on from `start` with the id of a process that has ended."""
    for folder in start.parent.glob(f"{start.name}*"):
        owner = folder.name.removeprefix(start.name).partition("-")[0]
        if owner.isdigit() and not _is_running(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def _is_running(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
