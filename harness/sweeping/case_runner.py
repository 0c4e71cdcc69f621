"""Running one case of a sweep, on this machine or on a worker of a cluster."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.comparing import stages
from harness.comparing.request import Request
from harness.errors import TwinbenchError, os_error_message
from harness.interrupts import was_interrupted
from harness.progress import Progress, silent
from harness.results.storage import RESULT_FILE, load_result
from harness.scratch import scratch_folder


class Outcome(NamedTuple):
    """The files that a case wrote, or the reason why it wrote none."""

    files: dict[str, bytes]
    """The content of each file, by its path in the case's folder. A cluster need not share a disk."""
    failure: str | None = None
    then_interrupted: bool = False
    """Whether Ctrl-C came when the case was already finished."""


def run_case(request: Request, progress: Progress = silent) -> Outcome:
    """Run one comparison and return its files. An error becomes the outcome's `failure`; only Ctrl-C is raised."""
    with _machine_lock(progress), scratch_folder() as folder:
        try:
            with stages.prepare(request, progress) as comparison:
                if stages.run(comparison, folder).interrupted:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            if not (folder / RESULT_FILE).exists() or load_result(folder / RESULT_FILE).interrupted:
                raise
            return Outcome(_files_in(folder), then_interrupted=True)
        except TwinbenchError as error:
            return Outcome({}, str(error))
        except OSError as error:
            return Outcome({}, os_error_message(error))
        except Exception as error:  # one case must not stop the rest
            if was_interrupted():  # as an import that is interrupted may raise anything
                raise KeyboardInterrupt from None
            return Outcome({}, f"{type(error).__name__}: {error}")
        return Outcome(_files_in(folder))


def _files_in(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_case_on_cluster(request: Request) -> Outcome:
    """Run a case without the allocator's variables. Dask sets one for its workers that halves torch's speed."""
    allocator = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("MALLOC_")}
    try:
        return run_case(request)
    finally:
        os.environ.update(allocator)


@contextmanager
def _machine_lock(progress: Progress) -> Iterator[None]:
    """Wait until no other case of this user runs on this machine, since two at once would slow each other.

    The kernel frees the lock of a process that dies.
    """
    path = Path(tempfile.gettempdir(), f"twinbench-{os.getuid()}.lock")
    with open(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another sweep's case on this machine", None)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
