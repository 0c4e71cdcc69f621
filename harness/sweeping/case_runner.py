"""Running one case, on whichever machine this is."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.comparing.compare import Request
from harness.errors import TwinbenchError
from harness.files import scratch_folder
from harness.progress import Progress, silent


class Outcome(NamedTuple):
    files: dict[str, bytes]
    """By their path in the case's folder. They travel as bytes, since a cluster need not share a disk."""
    failure: str | None = None


def run_case(request: Request, progress: Progress = silent) -> Outcome:
    with _machine_to_ourselves(progress), scratch_folder() as folder:
        try:
            if request.run(folder, progress).interrupted:
                raise KeyboardInterrupt
        except TwinbenchError as error:
            return Outcome({}, str(error))
        except Exception as error:  # one case must not stop the rest
            return Outcome({}, f"{type(error).__name__}: {error}")
        return Outcome(
            {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        )


@contextmanager
def _machine_to_ourselves(progress: Progress) -> Iterator[None]:
    """Two sweeps at once would time each other. The kernel frees the lock of a process that dies."""
    path = Path(tempfile.gettempdir(), f"twinbench-{os.getuid()}.lock")
    with open(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress("Waiting for another sweep's case on this machine", None)
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
