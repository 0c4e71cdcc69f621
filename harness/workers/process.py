"""Starting a worker, listening to it, and making sure that it ends."""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError, TwinbenchError, unknown_name
from harness.machine import usable_cores
from harness.workloads.arms import FRAMEWORKS, package_folder

DEVICES = ("cpu", "cuda")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# torch keeps precompiled headers under TMPDIR, whatever its cache is set to.
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "TMPDIR")

Listener = Callable[[dict[str, Any]], None]


class WorkerFailure(TwinbenchError):
    """`status` is unavailable, timeout or failed."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Reply:
    answer: Any
    found: dict[str, Any]
    """The device and versions as the worker found them, and `import_s`."""


@dataclass(frozen=True)
class Launcher:
    """How workers are started: the same for every arm."""

    device: str = "cpu"
    threads: int | None = None
    timeout: float | None = None
    python: Mapping[str, str] = field(default_factory=dict)
    log: Path | None = None

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise unknown_name("device", self.device, DEVICES)
        if self.threads is not None and not 1 <= self.threads <= 4096:
            raise InputError(f"--threads must be at least 1; this machine has {usable_cores()} cores.")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError("--timeout must be more than 0 seconds.")
        for framework, interpreter in self.python.items():
            if framework not in FRAMEWORKS:
                raise unknown_name("framework in --python", framework, FRAMEWORKS)
            if not shutil.which(interpreter):
                raise InputError(
                    f"--python {framework}={interpreter} is not a program. Name an environment's bin/python."
                )

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()

    def call(
        self,
        framework: str | None,
        task: str,
        arguments: dict[str, Any],
        cache: Path | None = None,
        listener: Listener | None = None,
    ) -> Reply:
        """Run `module:function` in a fresh process, with `cache` as its compilers' only cache."""
        found: dict[str, Any] = {}
        with self._worker(framework, task, arguments, cache) as (process, pipe):
            for event in self._events(process, pipe):
                if "answer" in event:
                    return Reply(event["answer"], found)
                if "failure" in event:
                    raise WorkerFailure(event["failure"], event["reason"])
                found = event.get("started", found)
                if listener:
                    listener(event)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            raise WorkerFailure("failed", self._death(process.returncode))

    @contextlib.contextmanager
    def _worker(
        self, framework: str | None, task: str, arguments: dict[str, Any], cache: Path | None
    ) -> Iterator[tuple[subprocess.Popen[bytes], int]]:
        reading, writing = os.pipe()
        roots = {f"models_{name}": str(package_folder(name).parent) for name in FRAMEWORKS}
        request = {
            "roots": {**roots, "harness": str(Path(__file__).parents[2])},
            "framework": framework,
            "device": self.device,
            "threads": self.thread_count,
            "task": task,
            "arguments": arguments,
            "pipe": writing,
        }
        command = [self.python.get(framework or "", sys.executable), str(Path(__file__).with_name("main.py"))]
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, reading)
            log = stack.enter_context(open(self.log or os.devnull, "ab", buffering=0))
            log.write(f"\n=== {framework or 'runtime'} {arguments.get('mode', '')} {task}\n".encode())
            try:
                # In a session of its own, Ctrl-C reaches the parent alone, and compiler processes die with the worker.
                process = subprocess.Popen(
                    command, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, pass_fds=[writing],
                    env=self._environment(cache), start_new_session=True,
                )  # fmt: skip
            except OSError as error:
                raise WorkerFailure("unavailable", f"{command[0]} cannot be started: {error.strerror}.") from None
            finally:
                os.close(writing)
            stack.callback(_end, process)
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
            yield process, reading

    def _environment(self, cache: Path | None) -> dict[str, str]:
        environment = {**os.environ, "KERAS_BACKEND": "tensorflow"}
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(self.thread_count))
        if self.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        if cache is not None:
            cache.mkdir(exist_ok=True)
            environment |= dict.fromkeys(_CACHE_VARIABLES, str(cache))
        return environment

    def _events(self, process: subprocess.Popen[bytes], pipe: int) -> Iterator[dict[str, Any]]:
        deadline, pending = time.monotonic() + (self.timeout or math.inf), b""
        while (remaining := deadline - time.monotonic()) > 0:
            if select.select([pipe], [], [], min(remaining, 1.0))[0]:
                if not (received := os.read(pipe, 2**16)):
                    return
                *lines, pending = (pending + received).split(b"\n")
                yield from map(json.loads, lines)
            elif process.poll() is not None:  # its children may still hold the pipe open
                return
        raise WorkerFailure(
            "timeout", f"It was still running after {self.timeout:g} s. Raise --timeout, or choose a smaller size."
        )

    def _death(self, status: int | None) -> str:
        if status == -signal.SIGKILL:
            return "Its process was killed, most likely for lack of memory. Lower --batch-size or --window."
        how = (
            f"crashed ({signal.strsignal(-status)})" if status and status < 0 else f"ended early, with status {status}"
        )
        return f"Its process {how}." + (f" See {self.log}." if self.log else "")


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert process.stdin is not None
    process.stdin.close()
