"""Inside a worker: load the framework, run one task, and turn whatever goes wrong into a reason."""

import importlib
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from harness.errors import InputError, TwinbenchError, Unavailable
from harness.workloads.contract import Backend

Emit = Callable[[dict[str, Any]], None]

_PACKAGES = {"tf": "tensorflow", "torch": "torch"}
_BYSTANDERS = ("matplotlib", "pandas", "pyarrow", "scipy", "sklearn")
_OUT_OF_MEMORY = ("memoryerror", "resourceexhausted", "out of memory", "can't allocate memory", "bad_alloc")


@dataclass(frozen=True)
class Context:
    """The first argument of every task."""

    framework: str
    backend: Backend
    emit: Emit
    receive: Callable[[], dict[str, Any]]


def serve(request: dict[str, Any], emit: Emit, receive: Callable[[], dict[str, Any]]) -> None:
    try:
        _hide_bystanders(request["framework"])
        started = time.perf_counter()
        backend, found = None, {}
        if request["framework"]:
            backend = _import_backend(request["framework"])
            found = backend.start(request["device"], request["threads"], request["precision"])
        emit({"started": {**found, "import_s": time.perf_counter() - started}})
        module, _, function = request["task"].partition(":")
        context = Context(request["framework"], cast(Backend, backend), emit, receive)
        emit({"answer": getattr(importlib.import_module(module), function)(context, **request["arguments"])})
    except Unavailable as error:
        emit({"failure": "unavailable", "reason": str(error)})
    except InputError as error:
        emit({"failure": "input", "reason": str(error)})
    except Exception as error:
        traceback.print_exc()
        emit({"failure": "failed", "reason": _reason(error)})


def _hide_bystanders(framework: str | None) -> None:
    """Make the other framework impossible to import, and twinbench's own libraries too.

    Keras imports those if they are installed, which would count against TensorFlow's start-up and memory.
    """
    others = [package for name, package in _PACKAGES.items() if name != framework]
    for package in (*others, *_BYSTANDERS):
        sys.modules.setdefault(package, cast(Any, None))


def show_bystanders() -> None:
    """A user's file may need them."""
    for package in _BYSTANDERS:
        if sys.modules.get(package, True) is None:
            del sys.modules[package]


def _import_backend(framework: str) -> Backend:
    package = _PACKAGES[framework]
    try:
        return cast(Backend, importlib.import_module(f"models_{framework}.runtime.backend"))
    except ImportError as error:
        raise Unavailable(
            f"{package} cannot be imported by {sys.executable} ({first_line(error)}). "
            f"Run 'pip install {package}', or name an interpreter that has it with --python {framework}=PATH."
        ) from error


def _reason(error: Exception) -> str:
    if isinstance(error, TwinbenchError):
        return str(error)
    if any(sign in f"{type(error).__name__} {error}".lower() for sign in _OUT_OF_MEMORY):
        return "It ran out of memory. Lower --batch-size or --window."
    return f"{type(error).__name__}: {first_line(error)}"


def first_line(error: BaseException) -> str:
    return next((line.strip() for line in str(error).splitlines() if line.strip()), "")[:300]
