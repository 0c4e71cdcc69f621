"""Fork servers as the parent sees them. Each imports a framework once, so that its workers need not."""

import contextlib
import math
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from harness.workers import awake
from harness.workers.fork_loop import Collect, Fork, Ping, Poll, Preload
from harness.workers.messages import WorkerFailure
from harness.workers.process import Process, Program, timed_out

# Each holds several hundred megabytes. A comparison that searches needs about as many.
_MOST_SERVERS = 8


class ForkServer:
    def __init__(self, program: Program) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  (closed in `close`)
        self._process = Process.spawn(program, self._output, forks=True)
        self._lock = threading.RLock()
        self.workers = 0
        self.closed = False
        self._preloaded: set[str | None] = set()
        self._has_garbage = False

    def is_alive(self) -> bool:
        """Return whether it can still fork. One that has died is closed, so its workers' statuses are not asked for."""
        if not self.closed and self._process.handle.poll() is not None:
            self.close()
        return not self.closed

    def preload(self, uses: Sequence[str]) -> None:
        """Let it import what these uses need, without waiting for that."""
        with self._lock:
            if not {None, *uses} <= self._preloaded:  # None stands for what every use needs
                self._process.send(Preload(tuple(uses)))
                self._preloaded |= {None, *uses}
                self._has_garbage = True

    def collect_garbage(self) -> None:
        with self._lock:
            if self._has_garbage:
                self._process.send(Collect())
                self._has_garbage = False

    def wait_until_idle(self, timeout: float | None, log: Path | None) -> None:
        self._ask(Ping(), timeout, log)

    def fork(self, timeout: float | None, log: Path | None) -> Process:
        self.wait_until_idle(timeout, log)
        ours, theirs = Pipe()
        with theirs:
            process_id = self._ask(Fork(os.path.abspath(log or os.devnull)), timeout, log, theirs)
        self.workers += 1
        return Process(_ForkedHandle(self, process_id), ours)

    def exit_status(self, process_id: int, wait: bool) -> int | None:
        """Return how one of its workers ended. Only the server can know, since it is their parent."""
        if not self.closed:
            with contextlib.suppress(WorkerFailure):
                status: int | None = self._ask(Poll(process_id, wait), None, None)
                return status
        return -signal.SIGKILL

    def _ask(self, request: object, timeout: float | None, log: Path | None, socket: Connection | None = None) -> Any:
        with self._lock:
            try:
                self._process.send(request)
                if socket:
                    send_handle(self._process.connection, socket.fileno(), self._process.handle.pid)
                return self._process.receive(awake.now() + (timeout or math.inf), log).reply
            except BaseException as error:
                # Its answer may still come, and would be taken for that of the next request.
                self.close(log)
                if timeout and isinstance(error, TimeoutError):
                    raise timed_out(timeout) from None
                raise

    def close(self, log: Path | None = None) -> None:
        """End the server. With a `log`, add what it has printed to that file."""
        if self.closed:
            return
        self.closed = True
        self._process.end()
        with self._output:
            if log:
                self._output.seek(0)
                with log.open("ab") as file:
                    file.write(self._output.read())


class _ForkedHandle:
    def __init__(self, server: ForkServer, process_id: int) -> None:
        self.server = server
        self.pid = process_id
        self._status: int | None = None

    def poll(self, wait: bool = False) -> int | None:
        if self._status is None:
            self._status = self.server.exit_status(self.pid, wait)
            if self._status is not None:
                self.server.workers -= 1
        return self._status

    def wait(self) -> int:
        status = self.poll(wait=True)
        assert status is not None
        return status


class _Servers:
    """The servers of this process, least recently used first."""

    def __init__(self) -> None:
        self.by_program: dict[Program, ForkServer] = {}
        self.users = 0
        self.lock = threading.Lock()


_SERVERS = _Servers()


@contextlib.contextmanager
def fork_servers() -> Iterator[None]:
    """Inside this block, workers are forked. The servers start when needed, and end with the outermost block."""
    with _SERVERS.lock:
        _SERVERS.users += 1
    try:
        yield
    finally:
        with _SERVERS.lock:
            _SERVERS.users -= 1
            while not _SERVERS.users and _SERVERS.by_program:
                _SERVERS.by_program.popitem()[1].close()


def server_for(program: Program) -> ForkServer | None:
    """Return the program's server, which is started if need be; or None outside `fork_servers`."""
    with _SERVERS.lock:
        if not _SERVERS.users:
            return None
        servers = _SERVERS.by_program
        server = servers.pop(program, None)
        if server is None or not server.is_alive():
            idle = [other for other in servers if not servers[other].workers]
            if idle and len(servers) >= _MOST_SERVERS:
                servers.pop(idle[0]).close()
            server = ForkServer(program)
        servers[program] = server
        return server
