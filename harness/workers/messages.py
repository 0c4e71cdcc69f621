"""The records that pass between the parent and its workers, and the channel that carries them."""

import io
import pickle
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import Any

from harness.errors import InputError, TwinbenchError
from harness.workloads.contract import FrameworkInfo
from harness.workloads.switches import Setting

_FRAMEWORK_PACKAGES = ("torch", "tensorflow", "keras", "models_tf", "models_torch")


@dataclass(frozen=True)
class Setup:
    """The first message to a worker: how it is to compute."""

    device: str
    threads: int
    precision: str
    folder: str
    """The working folder."""
    environment: dict[str, str]
    """The variables that this worker alone has: where its compilers keep their caches."""
    setting: Setting


@dataclass(frozen=True)
class Started:
    """A worker's first event."""

    framework: FrameworkInfo | None
    import_s: float
    """How long the framework took to import and start. In a forked worker, that is next to nothing."""


@dataclass(frozen=True)
class Answer:
    """A task's last event, if it went well."""

    reply: Any


class Cause(Enum):
    UNAVAILABLE = auto()
    BAD_INPUT = auto()
    TIMEOUT = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Failure:
    """A task's last event, if it did not."""

    cause: Cause
    reason: str

    def error(self) -> "WorkerFailure":
        kind = WorkerInputError if self.cause is Cause.BAD_INPUT else WorkerFailure
        return kind(self.cause, self.reason)


class WorkerFailure(TwinbenchError):
    """A `Failure`, raised in the parent."""

    def __init__(self, cause: Cause, reason: str) -> None:
        super().__init__(reason)
        self.cause = cause


class WorkerInputError(WorkerFailure, InputError):
    """A failure for bad input, which a caller catches like any other `InputError`."""


class _FrameworkFreeUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] in _FRAMEWORK_PACKAGES:
            raise TypeError(f"A message holds a {module}.{name}, which would import a framework where it arrives.")
        return super().find_class(module, name)


def send(connection: Connection, message: object) -> None:
    """Send a record. Pickle only ever travels between our own processes, and is never stored."""
    connection.send_bytes(pickle.dumps(message, protocol=4))


def decode(content: bytes) -> Any:
    return _FrameworkFreeUnpickler(io.BytesIO(content)).load()
