"""Inside a worker: load the framework, run the tasks that arrive, and turn whatever goes wrong into a reason."""

import os
import queue
import signal
import sys
import tempfile
import threading
import time
import traceback
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from typing import Any, cast

from harness.errors import FULL_DISK, InputError, TwinbenchError, Unavailable, os_error_message
from harness.frameworks import PACKAGES, framework_module
from harness.workers import start_folder
from harness.workers.messages import Answer, Cause, Failure, Setup, Started, decode, send
from harness.workers.task import Context
from harness.workers.tracebacks import first_line
from harness.workloads.contract import Backend

# Keras imports these if they are installed, which would count against TensorFlow's start-up and memory.
_OPTIONAL_LIBRARIES = ("matplotlib", "pandas", "pyarrow", "scipy", "sklearn")
# Frameworks raise no one class when memory runs out.
_OUT_OF_MEMORY = ("memoryerror", "resourceexhausted", "out of memory", "can't allocate memory", "bad_alloc")


def serve(connection: Connection, framework: str) -> None:
    """Run tasks until one fails or the parent ends this process."""
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[connection, inbox], daemon=True).start()
    sending = threading.Lock()

    def emit(event: object) -> None:
        with sending:
            send(connection, event)

    context = Context(framework, emit, lambda: decode(inbox.get()))
    try:
        emit(_start(framework, context.receive()))
        while True:
            task = context.receive()
            print(f"\n=== {task} {framework}", flush=True)
            reply = task.run(context)
            sys.stdout.flush()
            emit(Answer(reply))
    except Exception as error:
        emit(failure_of(error))


def _listen(connection: Connection, inbox: "queue.SimpleQueue[bytes]") -> None:
    """Collect messages. The socket closes when the parent dies, however it dies, and then this process group ends."""
    try:
        while True:
            inbox.put(connection.recv_bytes())
    except (EOFError, OSError):
        os.killpg(0, signal.SIGKILL)


def _start(framework: str, setup: Setup) -> Started:
    start_folder.enter(setup.folder)
    os.environ.update(setup.environment)
    tempfile.tempdir = None  # so that TMPDIR is read again
    started = time.perf_counter()
    backend = import_backend(framework)
    found = backend.start(setup.device, setup.threads, setup.precision, setup.setting) if backend else None
    return Started(found, time.perf_counter() - started)


def import_backend(framework: str) -> Backend | None:
    """Import the framework, if one is named, and make the other one impossible to import."""
    others = [package for name, package in PACKAGES.items() if name != framework]
    sys.meta_path[:] = [_finder_without(others) if finder is PathFinder else finder for finder in sys.meta_path]
    for package in _OPTIONAL_LIBRARIES:
        sys.modules.setdefault(package, cast(Any, None))
    if not framework:
        return None
    try:
        return cast(Backend, framework_module(framework, "runtime.backend"))
    except ImportError as error:
        package = PACKAGES[framework]
        raise Unavailable(
            f"{package} cannot be imported by {sys.executable} ({first_line(error)}). "
            f"Run 'pip install {package}', or name an interpreter that has it with --python {framework}=PATH."
        ) from error


def _finder_without(packages: list[str]) -> Any:
    """Return Python's finder of modules, blind to these. A None in `sys.modules` would make einops import them."""

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
            return None if fullname in packages else super().find_spec(fullname, path, target)

    return Finder


def allow_optional_libraries() -> None:
    """Let the libraries that were hidden from the framework be imported again. A user's code may need them."""
    for package in _OPTIONAL_LIBRARIES:
        if sys.modules.get(package, True) is None:
            del sys.modules[package]


def failure_of(error: Exception) -> Failure:
    """Describe an exception for the parent. An unexpected one also leaves its traceback in the log."""
    if isinstance(error, Unavailable):
        return Failure(Cause.UNAVAILABLE, str(error))
    if isinstance(error, InputError):
        return Failure(Cause.BAD_INPUT, str(error))
    traceback.print_exception(error)
    if isinstance(error, TwinbenchError):
        return Failure(Cause.FAILED, str(error))
    if full_disk := _as_full_disk(error):
        return Failure(Cause.FAILED, os_error_message(full_disk))
    if any(sign in f"{type(error).__name__} {error}".lower() for sign in _OUT_OF_MEMORY):
        return Failure(Cause.FAILED, "It ran out of memory. Lower --batch-size or --window.")
    return Failure(Cause.FAILED, f"{type(error).__name__}: {first_line(error)}")


def _as_full_disk(error: Exception) -> OSError | None:
    """Return the error with a path, if it means that a disk is full. Libraries say so in errors of their own."""
    for number in FULL_DISK:
        if os.strerror(number) in str(error):
            unnamed = f"in {os.environ.get('TWINBENCH_CACHE') or '~/.cache/twinbench'} or {tempfile.gettempdir()}"
            return OSError(number, os.strerror(number), getattr(error, "filename", None) or unnamed)
    return None
