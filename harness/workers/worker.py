"""One running worker: listening to it, pausing it, and making sure that it ends."""

import contextlib
import json
import math
import os
import select
import signal
import subprocess
import time
from collections import deque
from pathlib import Path
from typing import Any, Self

from harness.errors import TwinbenchError


class WorkerFailure(TwinbenchError):
    """`status` is unavailable, timeout or failed. A worker that refuses its input has failed, with exit status 2."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.exit_status = ("failed", 2) if status == "input" else (status, 1)


class Worker:
    """Use it as a context manager. `timeout` counts only the time spent waiting for this worker."""

    def __init__(
        self, python: str, request: dict[str, Any], environment: dict[str, str], log: Path | None, timeout: float | None
    ) -> None:
        self.log, self.timeout, self.waited_s = log, timeout or math.inf, 0.0
        self.found: dict[str, Any] = {}
        """The device and versions as the worker found them, and `import_s`."""
        self._events: deque[bytes] = deque()
        self._pending = b""
        self._pipe, writing = os.pipe()
        try:
            with open(log or os.devnull, "ab", buffering=0) as output:
                output.write(
                    f"\n=== {request['task']} {request['framework']} {request['arguments'].get('mode', '')}\n".encode()
                )
                # In a group of its own, Ctrl-C reaches the parent alone, compiler processes end with the worker,
                # and the kernel hangs up on a paused worker whose parent has died.
                self._process = subprocess.Popen(
                    [python, str(Path(__file__).with_name("main.py"))],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    pass_fds=[writing],
                    env=environment,
                    process_group=0,
                )
        except OSError as error:
            os.close(self._pipe)
            raise WorkerFailure("unavailable", f"{python} cannot be started: {error.strerror}.") from None
        finally:
            os.close(writing)
        self.send({**request, "pipe": writing})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        os.close(self._pipe)
        assert self._process.stdin is not None
        self._process.stdin.close()

    def pause(self) -> None:
        """Stop all its threads, so that none spins or prefetches in another arm's time."""
        self._signal(signal.SIGSTOP)

    def send(self, message: dict[str, Any]) -> None:
        self._signal(signal.SIGCONT)
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # `receive` will say how it died
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def receive(self, deadline: float = math.inf) -> dict[str, Any]:
        """The task's next event. Raises `WorkerFailure`, or `TimeoutError` at the caller's own `deadline`."""
        while True:
            while not self._events:
                self._read(deadline)
            event: dict[str, Any] = json.loads(self._events.popleft())
            if "failure" in event:
                raise WorkerFailure(event["failure"], event["reason"])
            if "started" not in event:
                return event
            self.found = event["started"]

    def _read(self, deadline: float) -> None:
        now = time.monotonic()
        if self.waited_s >= self.timeout:
            raise WorkerFailure(
                "timeout", f"It was still running after {self.timeout:g} s. Raise --timeout, or choose a smaller size."
            )
        if now >= deadline:
            raise TimeoutError
        ready = select.select([self._pipe], [], [], min(1.0, self.timeout - self.waited_s, deadline - now))[0]
        self.waited_s += time.monotonic() - now
        received = os.read(self._pipe, 2**16) if ready else b""
        # Its children may hold the pipe open after it has died.
        if not received and (ready or self._process.poll() is not None):
            raise WorkerFailure("failed", self._death())
        *lines, self._pending = (self._pending + received).split(b"\n")
        self._events.extend(lines)

    def _death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
            return "Its process was killed, most likely for lack of memory. Lower --batch-size or --window."
        how = (
            f"crashed ({signal.strsignal(-status)})" if status and status < 0 else f"ended early, with status {status}"
        )
        return f"Its process {how}." + (f" See {self.log}." if self.log else "")

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
