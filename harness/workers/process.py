"""A child process and the socket that leads to it: starting it, listening to it, and making sure that it ends."""

import contextlib
import json
import math
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import IO, Any, Protocol

from harness.workers import awake
from harness.workers.messages import Cause, Failure, WorkerFailure, decode, send

_DYING_S = 5.0


@dataclass(frozen=True)
class Program:
    """Everything that is fixed once a framework has been imported. Equal programs can share a fork server."""

    python: str
    framework: str
    cores: tuple[int, ...]
    """Those that its workers are bound to."""
    environment: tuple[tuple[str, str], ...]
    roots: tuple[tuple[str, str], ...]
    """Our own packages and those of plug-ins, each with the folder that holds it."""


class Handle(Protocol):
    """The part of `subprocess.Popen` that a forked process offers too."""

    pid: int

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...


class Process:
    def __init__(self, handle: Handle, connection: Connection) -> None:
        self.handle = handle
        self.connection = connection

    @classmethod
    def spawn(cls, program: Program, output: IO[bytes], forks: bool = False) -> "Process":
        """Start a new interpreter: a worker, or with `forks` a fork server."""
        ours, theirs = Pipe()
        request: dict[str, object] = {
            "framework": program.framework,
            "cores": program.cores,
            "roots": dict(program.roots),
        }
        request |= {"forks": forks, "socket": theirs.fileno()}
        try:
            # In a group of its own, Ctrl-C reaches the parent alone, and compiler processes end with the worker.
            handle = subprocess.Popen(
                [program.python, str(Path(__file__).with_name("main.py")), json.dumps(request)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=dict(program.environment),
                process_group=0,
            )
        except OSError as error:
            ours.close()
            raise WorkerFailure(Cause.UNAVAILABLE, f"{program.python} cannot be started: {error.strerror}.") from None
        finally:
            theirs.close()
        return cls(handle, ours)

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say how it died
            send(self.connection, message)

    def receive(self, deadline: float = math.inf, log: Path | None = None) -> Any:
        """Return the next message. Raise `WorkerFailure` if it is one or the process has died.

        Raise `TimeoutError` at the `deadline`, which is a time of `awake.now`.
        """
        while not awake.wait_briefly(self.connection, deadline):
            if awake.now() >= deadline:
                raise TimeoutError
            # Its children may hold the socket open after it has died.
            if self.handle.poll() is not None and not self.connection.poll():
                raise self._death(log)
        try:
            message = decode(self.connection.recv_bytes())
        except (EOFError, OSError):
            raise self._death(log) from None
        if isinstance(message, str):  # from an interpreter that cannot import twinbench
            raise WorkerFailure(Cause.UNAVAILABLE, message)
        if isinstance(message, Failure):
            raise message.error()
        return message

    def signal(self, number: int) -> None:
        """Signal the process and all that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.handle.pid, number)

    def end(self) -> None:
        self.signal(signal.SIGKILL)
        self.connection.close()
        self.handle.wait()

    def _death(self, log: Path | None) -> WorkerFailure:
        deadline = time.monotonic() + _DYING_S
        while (status := self.handle.poll()) is None and time.monotonic() < deadline:
            time.sleep(0.01)
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            reason = "Its process was killed, most likely for lack of memory. Lower --batch-size or --window."
            return WorkerFailure(Cause.FAILED, reason)
        if status is not None and status < 0:
            reason = f"Its process crashed ({signal.strsignal(-status)})."
        else:
            reason = f"Its process ended early, with status {status}."
        return WorkerFailure(Cause.FAILED, f"{reason} See {log}." if log else reason)


def timed_out(timeout: float) -> WorkerFailure:
    reason = f"It was still running after {timeout:g} s. Raise --timeout, or choose a smaller size."
    return WorkerFailure(Cause.TIMEOUT, reason)
