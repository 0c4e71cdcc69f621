"""How workers are started: the same for every arm."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError, unknown_name
from harness.machine import usable_cores
from harness.workers.worker import Worker
from harness.workloads.arms import FRAMEWORKS, check_framework, package_folder
from harness.workloads.precision import TOLERANCES

DEVICES = ("cpu", "cuda")
LOG_FILE = "workers.log"
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# torch keeps precompiled headers under TMPDIR, whatever its cache is set to.
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "TMPDIR")


@dataclass(frozen=True)
class Reply:
    answer: Any
    found: dict[str, Any]


@dataclass(frozen=True)
class Launcher:
    device: str = "cpu"
    threads: int | None = None
    timeout: float | None = None
    python: Mapping[str, str] = field(default_factory=dict)
    log: Path | None = None
    precision: str = "float32"

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise unknown_name("device", self.device, DEVICES)
        if self.precision not in TOLERANCES:
            raise unknown_name("precision", self.precision, TOLERANCES)
        if self.precision == "tf32" and self.device != "cuda":
            raise InputError("TF32 exists only on NVIDIA GPUs. Pass --device cuda, or leave out --precision tf32.")
        if self.threads is not None and not 1 <= self.threads <= 1024:
            raise InputError(f"--threads must be from 1 to 1,024; this machine has {usable_cores()} cores.")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError("--timeout must be more than 0 seconds.")
        for framework, interpreter in self.python.items():
            check_framework(framework, "framework in --python")
            if not shutil.which(os.path.expanduser(interpreter)):
                raise InputError(
                    f"--python {framework}={interpreter} is not a program. Name an environment's bin/python."
                )

    @property
    def thread_count(self) -> int:
        return self.threads or usable_cores()

    def start(self, framework: str | None, task: str, arguments: dict[str, Any], cache: Path | None = None) -> Worker:
        """Run `module:function` in a fresh process. With a `cache`, its compilers use no other."""
        roots = {f"models_{name}": str(package_folder(name).parent) for name in FRAMEWORKS}
        request = {
            "roots": {**roots, "harness": str(Path(__file__).parents[2])},
            "framework": framework,
            "device": self.device,
            "threads": self.thread_count,
            "precision": self.precision,
            "task": task,
            "arguments": arguments,
        }
        python = os.path.expanduser(self.python.get(framework or "", sys.executable))
        return Worker(python, request, self._environment(cache), self.log, self.timeout)

    def call(
        self,
        framework: str | None,
        task: str,
        arguments: dict[str, Any],
        cache: Path | None = None,
        listener: Callable[[dict[str, Any]], None] = lambda event: None,
    ) -> Reply:
        """`start`, and wait for the answer."""
        with self.start(framework, task, arguments, cache) as worker:
            while "answer" not in (event := worker.receive()):
                listener(event)
            return Reply(event["answer"], worker.found)

    def _environment(self, cache: Path | None) -> dict[str, str]:
        environment = {**os.environ, "KERAS_BACKEND": "tensorflow"}
        environment |= dict.fromkeys(_THREAD_VARIABLES, str(self.thread_count))
        if cache is not None:
            cache.mkdir(exist_ok=True)
            environment |= dict.fromkeys(_CACHE_VARIABLES, str(cache))
        return environment
