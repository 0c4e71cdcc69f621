"""Verifying a written file: it is run in a fresh process of its real runtime, and judged against the source."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

from harness.model.cases import CaseSet, Outputs
from harness.model.inputs import attempt
from harness.model.layer_trace import layer_error
from harness.model.user_data import HELD_OUT
from harness.model.workspace import Workspace
from harness.numerics import QUANTISED_LIMIT
from harness.porting.destination import Original, Reader, WrittenFile
from harness.results.port_report import FileRow, OtherLengths, QuantisationCost
from harness.workers.messages import WorkerFailure
from harness.workers.task import Context, Task
from harness.workers.worker import Worker
from harness.workloads.signatures import Run, Signature, Tensors

_LATENCY_S, _LATENCY_CALLS = 0.3, 5
# An answer for a shape that a file was not made for counts as right within this error.
_ROUGHLY_RIGHT = QUANTISED_LIMIT / 100


@dataclass(frozen=True)
class FileRun:
    outputs: Outputs
    latency_s: float


@dataclass(frozen=True)
class _FileTask:
    reader: Reader
    path: Path

    def _open(self, context: Context) -> Run:
        return context.keep(self.path, lambda: self.reader.open(context, self.path))


@dataclass(frozen=True)
class RunFile(_FileTask, Task[FileRun]):
    """Run every case in turn through one opened file, so that state left over from an earlier call shows."""

    signature: Signature
    cases: CaseSet

    def run(self, context: Context) -> FileRun:
        file = self._open(context)
        outputs = {}
        for title, case in self.cases.cases.items():
            outputs[title] = self.signature.run(file, case.outputs | case.inputs)
        example = self.cases.example
        return FileRun(outputs, _latency(file, self.signature.first_call(example.outputs | example.inputs)))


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


def _latency(file: Run, inputs: Tensors) -> float:
    file(inputs)
    times: list[float] = []
    until = time.perf_counter() + _LATENCY_S
    while len(times) < _LATENCY_CALLS or time.perf_counter() < until:
        started = time.perf_counter()
        file(inputs)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def verify(file: WrittenFile, cases: CaseSet, original: Original, workspace: Workspace) -> FileRow:
    """Return the file's row of the report. If it is wrong, look for the first layer that is."""
    workspace.progress(f"Verifying {file.path.name}", None)
    signature, own_cases = file.target.signature, cases.within(file.free)
    row = FileRow(
        name=file.path.name,
        part=signature.name,
        format=str(file.target.format),
        inputs=list(signature.inputs),
        outputs=list(signature.outputs),
        free_axes=list(file.free),
        bytes=file.path.stat().st_size,
        convert_s=file.convert_s,
        error=None,
        latency_s=None,
        other_lengths=None,
        quantised=None,
        passed=False,
        problem=None,
    )
    try:
        with workspace.launcher.start(file.reader.framework) as worker:
            ran = worker.call(RunFile(file.reader, file.path, signature, own_cases))
            judgement = own_cases.judge(ran.outputs)
            row.update({"latency_s": ran.latency_s, "error": judgement.error, "problem": judgement.problem})
            if not judgement.problem:
                row["other_lengths"] = _other_lengths(worker, file, cases, original)
    except WorkerFailure as failure:
        row["problem"] = f"It does not run. {failure}"
    row["passed"] = row["problem"] is None
    if not row["passed"] and file.find_wrong_layer:
        row["first_wrong_layer"] = file.find_wrong_layer()
    return row


def _other_lengths(worker: Worker, file: WrittenFile, cases: CaseSet, original: Original) -> OtherLengths | None:
    taken = cases.within(file.free).cases
    probes: list[tuple[Tensors, Tensors | None]] = [(inputs, None) for inputs in original.interface.refused]
    probes += [(case.inputs, case.outputs) for title, case in cases.cases.items() if title not in taken]
    if not probes:
        return OtherLengths.ANY if "time" in file.free else None
    try:
        return worker.call(TryOtherShapes(file.reader, file.path, probes))
    except WorkerFailure:  # a crash is no refusal to rely on
        return OtherLengths.NOT_REFUSED


def quantise(
    file: WrittenFile, row: FileRow, mode: str, cases: CaseSet, original: Original, workspace: Workspace
) -> None:
    """Put the quantised file in the place of the verified one, and what that costs into its row."""
    assert file.quantise is not None
    file.quantise().replace(file.path)
    own_cases = cases.within(file.free)
    try:
        ran = workspace.launcher.call(None, RunFile(file.reader, file.path, file.target.signature, own_cases))
    except WorkerFailure as failure:
        row.update({"passed": False, "problem": f"Once quantised, it does not run. {failure}"})
        return
    judgement = own_cases.judge_quantised(ran.outputs)
    row["quantised"] = {
        "mode": mode,
        "rms_error": judgement.error,
        "cost": None if judgement.problem else _cost(ran.outputs, own_cases, original),
        "float32_bytes": row["bytes"],
        "float32_latency_s": row["latency_s"],
    }
    row.update({"bytes": file.path.stat().st_size, "latency_s": ran.latency_s})
    row.update({"passed": judgement.problem is None, "problem": judgement.problem})


def _cost(found: Outputs, cases: CaseSet, original: Original) -> QuantisationCost | None:
    """Return the task's own measure before and after quantising, if there are held-out examples to take it on."""
    held_out = original.data.held_out if original.data else None
    if held_out is None:
        return None
    measure, before = original.source.quality(cases.cases[HELD_OUT].outputs, held_out)
    _, after = original.source.quality(found[HELD_OUT], held_out)
    return {"measure": measure, "examples": len(next(iter(held_out.values()))), "before": before, "after": after}
