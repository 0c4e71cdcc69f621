"""One running worker as the parent sees it: giving it tasks, listening to it, and pausing it."""

import math
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from harness.workers import awake
from harness.workers.messages import Answer, Setup, Started
from harness.workers.process import Process, timed_out
from harness.workers.task import Reply, Task

Listener = Callable[[Any], None]
"""Takes the events that a task emits before its reply."""


class Worker:
    """Use it as a context manager. `timeout` limits each task, and counts only the time spent waiting for it."""

    started: Started
    """Known once the first event has been received."""

    def __init__(
        self, process: Process, setup: Setup, log: Path | None, timeout: float | None, is_forked: bool
    ) -> None:
        self.process = process
        self.is_forked = is_forked
        self._log = log
        self._timeout = timeout or math.inf
        self._waited_s = 0.0
        process.send(setup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def end(self) -> None:
        self.process.end()

    def call(self, task: Task[Reply], listener: Listener | None = None) -> Reply:
        """Run the task and return its reply."""
        self.submit(task)
        while not isinstance(event := self.receive(), Answer):
            if listener:
                listener(event)
        reply: Reply = event.reply
        return reply

    def submit(self, task: Task[Any]) -> None:
        """Start the task, for a caller that talks to it through `send` and `receive`."""
        self._waited_s = 0.0
        self.send(task)

    def send(self, message: object) -> None:
        """Send a message to the running task, and let the worker go on if it was paused."""
        self.process.signal(signal.SIGCONT)
        self.process.send(message)

    def pause(self) -> None:
        """Stop all its threads, so that none spins or prefetches in another arm's time."""
        self.process.signal(signal.SIGSTOP)

    def receive(self, deadline: float = math.inf) -> Any:
        """Return the task's next event. Raise `WorkerFailure`, or `TimeoutError` at the caller's own `deadline`."""
        while True:
            event = self._next_event(deadline)
            if not isinstance(event, Started):
                return event
            self.started = event

    def _next_event(self, deadline: float) -> Any:
        now = awake.now()
        own_deadline = now + self._timeout - self._waited_s
        try:
            if min(deadline, own_deadline) <= now:
                raise TimeoutError
            return self.process.receive(min(deadline, own_deadline), self._log)
        except TimeoutError:
            if own_deadline <= deadline:
                raise timed_out(self._timeout) from None
            raise
        finally:
            self._waited_s += awake.now() - now
