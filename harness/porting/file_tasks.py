"""Running a written file in a fresh worker of its real runtime."""

import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness.model.inputs import attempt
from harness.model.judging import Refusal
from harness.model.layer_trace import layer_error
from harness.model.thrift import run_each, with_any_rows
from harness.model.workspace import Workspace
from harness.numerics import QUANTISED_LIMIT
from harness.porting.destination import Reader, WrittenFile
from harness.porting.runtimes import Opened
from harness.results.port_report import OtherLengths
from harness.workers import start_folder
from harness.workers.messages import WorkerFailure
from harness.workers.task import Context, Reply, Task
from harness.workers.tracebacks import first_line
from harness.workers.worker import Worker
from harness.workloads.signatures import Run, Signature, Tensors

_LATENCY_S, _LATENCY_CALLS, _LONGEST_LATENCY_S = 0.3, 5, 1.0
# An answer for a shape that a file was not made for counts as right within this error.
_ROUGHLY_RIGHT = QUANTISED_LIMIT / 100


@dataclass(frozen=True)
class _FileTask:
    reader: Reader
    path: Path
    rows: int | None = field(default=None, kw_only=True)
    """The file's fixed batch size, if inputs may have another."""

    def _open(self, context: Context) -> Run:
        file = context.keep(self.path, lambda: self.reader.open(context, start_folder.path() / self.path))
        return with_any_rows(file, self.rows) if self.rows else file


@dataclass(frozen=True)
class RunFile(_FileTask, Task[Tensors | Refusal]):
    """Run one case. The file stays open, so that state left over from an earlier call shows."""

    signature: Signature
    arrays: Tensors

    def run(self, context: Context) -> Tensors | Refusal:
        file = self._open(context)
        try:
            return self.signature.run(file, self.arrays)
        except Exception as error:  # each runtime has its own kinds
            return Refusal(f"{type(error).__name__}: {first_line(error)}")


@dataclass(frozen=True)
class RunSideBySide(_FileTask, Task[dict[str, Tensors]]):
    """Run thin cases as few batches. Those that the file refuses are missing from the reply."""

    inputs: dict[str, Tensors]

    def run(self, context: Context) -> dict[str, Tensors]:
        return run_each(self._open(context), self.inputs, side_by_side=True)


@dataclass(frozen=True)
class TimeFile(_FileTask, Task[float]):
    """Reply with the median time of a call. The file has just run on these inputs, so it is warm."""

    inputs: Tensors

    def run(self, context: Context) -> float:
        file, inputs = self._open(context), self.inputs
        if isinstance(file, Opened):  # on a device, the inputs of an integer file are integers already
            inputs, file = file.quantised(inputs), file.run
        times: list[float] = []
        until = time.perf_counter() + _LATENCY_S
        while time.perf_counter() < until or (len(times) < _LATENCY_CALLS and sum(times) < _LONGEST_LATENCY_S):
            started = time.perf_counter()
            file(inputs)
            times.append(time.perf_counter() - started)
        return statistics.median(times)


@dataclass(frozen=True)
class TryOtherShapes(_FileTask, Task[OtherLengths]):
    """Find out what the file does with shapes that it was not made for."""

    probes: list[tuple[Tensors, Tensors | None]]
    """Inputs, each with the source's outputs, or with None if no answer is right."""

    def run(self, context: Context) -> OtherLengths:
        verdict = OtherLengths.ANY
        for inputs, expected in self.probes:
            found = attempt(self._open(context), inputs)
            if found is None:
                verdict = OtherLengths.REFUSED
            elif expected is None or any(layer_error(found[name], expected[name]) > _ROUGHLY_RIGHT for name in found):
                return OtherLengths.NOT_REFUSED
        return verdict


class Runtime:
    """The fresh worker that runs one file. After a crash, the next task gets another."""

    def __init__(self, file: WrittenFile, workspace: Workspace) -> None:
        self.file = file
        self._launcher = workspace.launcher
        self._worker: Worker | None = None

    def call(self, task: Task[Reply]) -> Reply:
        self._worker = self._worker or self._launcher.start(self.file.reader.framework)
        try:
            return self._worker.call(task)
        except WorkerFailure:
            self.close()
            raise

    def close(self) -> None:
        if self._worker:
            self._worker.end()
        self._worker = None
