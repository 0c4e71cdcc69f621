"""A task: a typed request that a worker runs, and that gives a typed reply."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from harness.frameworks import framework_module
from harness.workers import no_framework
from harness.workloads.contract import Backend

Reply = TypeVar("Reply", covariant=True)
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Activity:
    """The event with which a task says what it is doing, and what share of that is done."""

    text: str
    share: float | None = None


@dataclass(frozen=True)
class Context:
    """What a worker gives each of its tasks."""

    framework: str
    """Empty in a worker that has loaded none."""
    emit: Callable[[object], None]
    """Sends an event to the parent."""
    receive: Callable[[], Any]
    """Waits for the parent's next message."""
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def backend(self) -> Backend:
        return cast(Backend, framework_module(self.framework, "runtime.backend") if self.framework else no_framework)

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Return what an earlier task of this worker has made under this key, or make it now."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: Kept = self._kept[key]
        return kept

    def forget(self, key: Hashable) -> None:
        self._kept.pop(key, None)


class Task(ABC, Generic[Reply]):
    """Subclass it as a dataclass whose fields are the request. Neither they nor the reply may hold framework types."""

    @abstractmethod
    def run(self, context: Context) -> Reply:
        """Do the work, inside a worker."""

    def __str__(self) -> str:
        return type(self).__name__
