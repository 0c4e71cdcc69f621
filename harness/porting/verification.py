"""Verifying a written file: it is run in a fresh process of its real runtime, and judged against the source."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.model.cases import EXAMPLE, CaseSet
from harness.model.hard_cases import with_rounding
from harness.model.inputs import attempt
from harness.model.judging import Answers, Refusal, judge, judge_quantised
from harness.model.layer_trace import layer_error
from harness.model.user_data import HELD_OUT
from harness.model.workspace import Workspace
from harness.numerics import QUANTISED_LIMIT
from harness.porting.destination import Original, Reader, WrittenFile
from harness.results.port_report import FileRow, OtherLengths, QuantisationCost
from harness.workers.messages import WorkerFailure
from harness.workers.task import Context, Task
from harness.workers.tracebacks import first_line
from harness.workloads.signatures import Run, Signature, Tensors

_LATENCY_S, _LATENCY_CALLS = 0.3, 5
# An answer for a shape that a file was not made for counts as right within this error.
_ROUGHLY_RIGHT = QUANTISED_LIMIT / 100


class Verdict(NamedTuple):
    row: FileRow
    failed: list[str]
    """The titles of the cases that the file fails."""
    has_shape_checks: bool = False


@dataclass(frozen=True)
class _FileTask:
    reader: Reader
    path: Path

    def _open(self, context: Context) -> Run:
        return context.keep(self.path, lambda: self.reader.open(context, self.path))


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
class TimeFile(_FileTask, Task[float]):
    """Reply with the median time of a call."""

    inputs: Tensors

    def run(self, context: Context) -> float:
        file = self._open(context)
        file(self.inputs)
        times: list[float] = []
        until = time.perf_counter() + _LATENCY_S
        while len(times) < _LATENCY_CALLS or time.perf_counter() < until:
            started = time.perf_counter()
            file(self.inputs)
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


def verify(file: WrittenFile, cases: CaseSet, original: Original, workspace: Workspace) -> Verdict:
    """Run the file on its cases, and return its row of the report."""
    workspace.progress(f"Verifying {file.path.name}", None)
    other_lengths = _other_lengths(file, cases, original, workspace)
    has_shape_checks = False
    if other_lengths is OtherLengths.NOT_REFUSED and file.add_shape_checks:
        file.add_shape_checks()
        other_lengths, has_shape_checks = _other_lengths(file, cases, original, workspace), True
    own_cases = file.own(cases)
    answers, latency = _run_cases(file, own_cases, workspace)
    judgement = judge(own_cases, answers)
    if judgement.failures and EXAMPLE not in judgement.failures:
        wrong = [title for title in judgement.failures if not isinstance(answers[title], Refusal)]
        judgement = judge(with_rounding(own_cases, wrong, original.source, original.interface, workspace), answers)
    signature = file.target.signature
    row = FileRow(
        name=file.path.name,
        part=signature.name,
        format=str(file.target.format),
        inputs=list(signature.inputs),
        outputs=list(signature.outputs),
        free_axes=list(file.free),
        bytes=file.path.stat().st_size,
        convert_s=file.convert_s,
        error=None if latency is None else judgement.error,
        latency_s=latency,
        other_lengths=None if judgement.failures else other_lengths,
        quantised=None,
        passed=not judgement.failures,
        problem=judgement.problem and f"{judgement.problem} {file.advice}".strip(),
    )
    return Verdict(row, list(judgement.failures), has_shape_checks)


def _run_cases(file: WrittenFile, cases: CaseSet, workspace: Workspace) -> tuple[Answers, float | None]:
    """Return the file's answer to each case, and its latency. One that refuses the example is asked no more."""
    answers: dict[str, Tensors | Refusal] = {}
    signature = file.target.signature
    waiting = list(cases.cases)
    latency = None
    while waiting and not isinstance(answers.get(EXAMPLE), Refusal):
        try:
            with workspace.launcher.start(file.reader.framework) as worker:
                while waiting:
                    title = waiting.pop(0)
                    arrays = cases.cases[title].outputs | cases.cases[title].inputs
                    answers[title] = worker.call(RunFile(file.reader, file.path, signature, arrays))
                    if title == EXAMPLE and isinstance(answers[title], Refusal):
                        break
                    if title == EXAMPLE:
                        latency = worker.call(TimeFile(file.reader, file.path, signature.first_call(arrays)))
        except WorkerFailure as failure:  # the other cases get a new worker
            answers[title] = Refusal(str(failure))
    return answers, latency


def _other_lengths(file: WrittenFile, cases: CaseSet, original: Original, workspace: Workspace) -> OtherLengths | None:
    taken = file.own(cases).cases
    probes: list[tuple[Tensors, Tensors | None]] = [(inputs, None) for inputs in original.interface.refused]
    for title, case in cases.cases.items():
        if title not in taken and not set(case.changed) <= set(file.free) and not cases.may_refuse(case):
            probes.append((case.inputs, case.outputs))
    if not probes:
        return OtherLengths.ANY if "time" in file.free else None
    try:
        return workspace.launcher.call(file.reader.framework, TryOtherShapes(file.reader, file.path, probes))
    except WorkerFailure:  # a crash is no refusal to rely on
        return OtherLengths.NOT_REFUSED


def quantise(
    file: WrittenFile, verified: Verdict, mode: str, cases: CaseSet, original: Original, workspace: Workspace
) -> Verdict:
    """Put the quantised file in the place of the verified one, and return its row with what that costs."""
    assert file.quantise is not None
    file.quantise().replace(file.path)
    if verified.has_shape_checks and file.add_shape_checks:
        file.add_shape_checks()
    row = verified.row
    own_cases = file.own(cases)
    answers, latency = _run_cases(file, own_cases, workspace)
    judgement = judge_quantised(own_cases, answers)
    row["quantised"] = {
        "mode": mode,
        "rms_error": judgement.error,
        "cost": None if judgement.problem else _cost(answers, own_cases, original),
        "float32_bytes": row["bytes"],
        "float32_latency_s": row["latency_s"],
    }
    row.update({"bytes": file.path.stat().st_size, "latency_s": latency})
    row.update({"passed": judgement.problem is None, "problem": judgement.problem})
    return Verdict(row, list(judgement.failures))


def _cost(answers: Answers, cases: CaseSet, original: Original) -> QuantisationCost | None:
    """Return the task's own measure before and after quantising, if there are held-out examples to take it on."""
    held_out = original.data.held_out if original.data else None
    found = answers.get(HELD_OUT)
    if held_out is None or not isinstance(found, dict):
        return None
    measure, before = original.source.quality(cases.cases[HELD_OUT].outputs, held_out)
    _, after = original.source.quality(found, held_out)
    return {"measure": measure, "examples": len(next(iter(held_out.values()))), "before": before, "after": after}
