"""How workers are started: with the same device, threads and environment for every arm."""

import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import InputError, unknown_name
from harness.frameworks import FRAMEWORKS, check_framework, import_root
from harness.machine import usable_cores
from harness.numerics import PARITY_TOLERANCES
from harness.variables import CACHE_VARIABLES, THREAD_VARIABLES, unset_by_a_search
from harness.workers.cores import cores_for
from harness.workers.fork_server import ForkServer, server_for
from harness.workers.messages import Setup, WorkerFailure
from harness.workers.process import Process, Program
from harness.workers.task import Reply, Task
from harness.workers.worker import Listener, Worker
from harness.workloads.registry import plugin_roots
from harness.workloads.switches import Setting

DEVICES = ("cpu", "cuda")
LOG_FILE = "workers.log"
OWN_PACKAGES = ("twinbench", "harness", "models_tf", "models_torch")


@dataclass(frozen=True)
class Launcher:
    """Making one checks the options. A worker for None, or for a file's runtime, loads no framework."""

    device: str = "cpu"
    threads: int | None = None
    timeout: float | None = None
    python: Mapping[str, str] = field(default_factory=dict)
    log: Path | None = None
    precision: str = "float32"
    setting: Setting | None = None
    """The switches that its workers have, in the place of the user's variables."""
    hides_gpus: bool = True
    """Whether a worker on the CPU sees no GPU. Keras's `fit` would compile with XLA for one that it does not use."""
    scratch: Path | None = None
    """Where TensorFlow puts the temporary files that it would only remove at an orderly exit."""

    def __post_init__(self) -> None:
        if self.device not in DEVICES:
            raise unknown_name("device", self.device, DEVICES)
        if self.precision not in PARITY_TOLERANCES:
            raise unknown_name("precision", self.precision, PARITY_TOLERANCES)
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

    @property
    def cores(self) -> tuple[int, ...]:
        return cores_for(self.thread_count)

    @property
    def forks(self) -> bool:
        """Whether its workers can be forked. CUDA does not survive a fork, and an import may already start it."""
        return self.device == "cpu"

    def logging_to(self, folder: Path) -> "Launcher":
        return dataclasses.replace(self, log=folder / LOG_FILE)

    def start(self, framework: str | None, cache: Path | None = None, cold: bool = False) -> Worker:
        """Start a worker. With a `cache`, its compilers use no other.

        A `cold` worker is a new interpreter that imports its framework itself, as a user's script would. Any other
        is forked from a server that has imported it already.
        """
        caches = _cache_variables(cache, self._environment()) if cache else {}
        if framework == "tf" and self.scratch and not cache:
            caches["TMPDIR"] = str(self.scratch)
        server = None if cold else self._server(framework)
        if server:
            process = server.fork(self.timeout, self.log)
        else:
            with open(self.log or os.devnull, "ab") as output:
                process = Process.spawn(self._program(framework), output)
        setup = Setup(self.device, self.thread_count, self.precision, os.getcwd(), caches, self.setting or Setting())
        return Worker(process, setup, self.log, self.timeout, is_forked=server is not None)

    def call(
        self, framework: str | None, task: Task[Reply], listener: Listener | None = None, cache: Path | None = None
    ) -> Reply:
        """Run one task in a worker of its own, and return its reply."""
        with self.start(framework, cache) as worker:
            return worker.call(task, listener)

    def preload(self, framework: str | None, uses: Sequence[str] = ()) -> None:
        """Begin to import the framework, and what these uses need of it, while the caller goes on."""
        with contextlib.suppress(WorkerFailure):  # its first worker will say what is wrong
            if server := self._server(framework):
                server.preload(uses)

    def end_preloading(self, framework: str) -> None:
        """Let it clear up after its imports, so that no timed worker has to."""
        with contextlib.suppress(WorkerFailure):
            if server := self._server(framework):
                server.collect_garbage()

    def wait_for_imports(self, framework: str) -> None:
        """Wait until its imports are done, so that a timing has the cores to itself."""
        with contextlib.suppress(WorkerFailure):
            if server := self._server(framework):
                server.wait_until_idle(self.timeout, self.log)

    def _server(self, framework: str | None) -> ForkServer | None:
        return server_for(self._program(framework)) if self.forks else None

    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        if self.setting is not None:
            for name in unset_by_a_search(self.device):
                del environment[name]
            environment |= self.setting.variables
        if self.device == "cpu" and self.hides_gpus:
            environment["CUDA_VISIBLE_DEVICES"] = "-1"
        environment["KERAS_BACKEND"] = "tensorflow"
        return environment | dict.fromkeys(THREAD_VARIABLES, str(self.thread_count))

    def _program(self, framework: str | None) -> Program:
        roots = plugin_roots() | dict.fromkeys(OWN_PACKAGES, str(import_root("harness")))
        return Program(
            python=os.path.expanduser(self.python.get(framework or "", sys.executable)),
            framework=framework if framework in FRAMEWORKS else "",
            cores=self.cores,
            environment=tuple(sorted(self._environment().items())),
            roots=tuple(roots.items()),
        )


def _cache_variables(cache: Path, environment: Mapping[str, str]) -> dict[str, str]:
    cache.mkdir(exist_ok=True)
    xla_cache = cache / "xla"
    xla_flags = environment.get("TF_XLA_FLAGS", "") + f' --tf_xla_persistent_cache_directory="{xla_cache}"'
    return dict.fromkeys(CACHE_VARIABLES, str(cache)) | {"TF_XLA_FLAGS": xla_flags.strip()}
