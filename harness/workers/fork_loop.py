"""Inside a fork server: import a framework once, and fork a worker whenever the parent asks for one.

A framework survives a fork only before its first op has run, since that starts its threads. So this process imports,
and never computes.
"""

import contextlib
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from harness.workers import lifetime, task_loop
from harness.workers.messages import Answer, decode, send


@dataclass(frozen=True)
class Preload:
    """Import what the framework would only import once these modes or `CONVERTING` need it. There is no answer."""

    uses: tuple[str, ...]


@dataclass(frozen=True)
class Collect:
    """Run the garbage collector, so that no timed worker has to catch up on that. There is no answer."""


@dataclass(frozen=True)
class Ping:
    """Answer once all earlier requests are done."""


@dataclass(frozen=True)
class Fork:
    """Fork a worker that prints to this file, and answer with its process id. Its socket follows this message."""

    log: str


@dataclass(frozen=True)
class Poll:
    """Answer with a worker's exit status, or with None if it is still running."""

    process_id: int
    wait: bool


def serve(connection: Connection, framework: str, after_fork: Callable[[], None]) -> None:
    """Answer requests until the parent closes the socket or dies, and then end every worker."""
    workers: set[int] = set()
    server, parent = os.getpid(), os.getppid()

    def end_if_orphaned(*_: object) -> None:
        """End at once, and not only after an import, which may take ten seconds."""
        if os.getpid() == server and os.getppid() != parent:  # a new fork still has this handler
            _end(workers)

    signal.signal(signal.SIGCONT, end_if_orphaned)
    gc.disable()  # imports make millions of objects, and next to no garbage
    try:
        backend = task_loop.import_backend(framework)
        while True:
            match decode(connection.recv_bytes()):
                case Preload(uses) if backend:
                    backend.preload(uses)
                case Collect():
                    gc.collect()
                case Ping():
                    send(connection, Answer(None))
                case Fork(log):
                    process_id = _fork(connection, framework, log, after_fork)
                    workers.add(process_id)
                    send(connection, Answer(process_id))
                case Poll(process_id, wait):
                    status = _exit_status(process_id, wait)
                    if status is not None:
                        workers.remove(process_id)
                    send(connection, Answer(status))
    except (EOFError, ConnectionError):
        pass
    except Exception as error:
        send(connection, task_loop.failure_of(error))
    finally:
        _end(workers)


def _end(workers: set[int]) -> NoReturn:
    for process_id in workers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process_id, signal.SIGKILL)
    os._exit(0)  # unloading a framework takes a second


def _fork(connection: Connection, framework: str, log: str, after_fork: Callable[[], None]) -> int:
    socket = recv_handle(connection)
    sys.stdout.flush()
    gc.freeze()  # or a worker's collector would visit, and so copy, every page that it shares with this process
    process_id = os.fork()
    if not process_id:
        connection.close()
        _become_worker(Connection(socket), framework, log, after_fork)
    os.close(socket)
    os.setpgid(process_id, process_id)
    return process_id


def _become_worker(connection: Connection, framework: str, log: str, after_fork: Callable[[], None]) -> NoReturn:
    try:
        signal.signal(signal.SIGCONT, signal.SIG_DFL)
        lifetime.continue_when_orphaned()
        after_fork()
        gc.enable()
        os.setpgid(0, 0)  # the server does so too, since either may run first
        with open(log, "ab") as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        task_loop.serve(connection, framework)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # a worker that has done well is ended by the parent


def _exit_status(process_id: int, wait: bool) -> int | None:
    ended, status = os.waitpid(process_id, 0 if wait else os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if ended else None
