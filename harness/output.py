"""The folder that a command writes to. One command at a time may, and none replaces a file unasked."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from harness.errors import InputError
from harness.files import PathLike, clear_unfinished

LOCK_FILE = ".twinbench.lock"


class OutputFolder:
    """A context manager that locks `--out` for a whole command. If nothing was written, it leaves no folder behind.

    Without a `path`, `make` creates a new folder under `runs/`.
    """

    def __init__(self, path: PathLike | None, overwrite: bool = False) -> None:
        self.path = None if path is None else Path(path)
        self.overwrite = overwrite
        self._lock: int | None = None
        self._created: list[Path] = []

    def __enter__(self) -> Self:
        if self.path is not None:
            if self.path.exists() and not self.path.is_dir():
                raise InputError(f"{self.path} is a file, but --out needs a folder. Choose another path.")
            self._created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
            self._take(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        if self.path is None or self._lock is None:
            return
        with contextlib.suppress(OSError):
            clear_unfinished(self.path)  # a worker may have been ended as it wrote
            (self.path / LOCK_FILE).unlink()
            for folder in self._created:
                folder.rmdir()  # which fails unless it is empty
        os.close(self._lock)

    def check(self, names: Iterable[str], sources: Sequence[Path] = ()) -> None:
        """Raise if one of these files exists and may not be replaced. Not even --overwrite replaces the `sources`.

        Commands call this first, so that no work is done in vain.
        """
        if self.path is None:
            return
        protected = {source.resolve() for source in sources}
        for file in (self.path / name for name in names):
            if file.resolve() in protected:
                raise InputError(f"{file} is the source, and would be replaced. Choose another --out.")
            if file.is_dir():
                raise InputError(f"{file} is a folder, and a file of that name must be written. Choose another --out.")
            if os.path.lexists(file) and not self.overwrite:
                raise InputError(f"{file} already exists. Choose another --out, or pass --overwrite to replace it.")

    def make(self, label: str) -> Path:
        """Return the folder. If none was named, this creates one under `runs/` whose name starts with `label`."""
        if self.path is None:
            try:
                self.path = _new_run_folder(label)
            except OSError as error:
                raise InputError(f"Cannot write to runs/: {error.strerror}. Choose another --out.") from None
            self._take(self.path)
        return self.path

    def _take(self, folder: Path) -> None:
        try:
            while self._lock is None:
                folder.mkdir(parents=True, exist_ok=True)
                self._lock = _locked(folder / LOCK_FILE)
        except BlockingIOError:
            raise InputError(
                f"Another twinbench command is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
        clear_unfinished(folder)


def _locked(path: Path) -> int | None:
    """Return the open file, which stays locked until it is closed or this process dies.

    Return None if its last holder has just removed it. Raise `BlockingIOError` if another process holds it.
    """
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise
    except OSError:  # some clusters' file systems have no locks, which is no reason to refuse them
        return descriptor
    if os.fstat(descriptor).st_nlink:
        return descriptor
    os.close(descriptor)
    return None


def _new_run_folder(label: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    folder = Path(f"runs/{label}-{time.strftime('%Y%m%d-%H%M%S')}")
    try:
        folder.mkdir()
    except FileExistsError:  # another run started in the same second
        unique = tempfile.mkdtemp(prefix=f"{folder.name}-", dir="runs")
        return Path("runs", Path(unique).name)
    return folder
