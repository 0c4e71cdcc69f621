"""Verifying a written file: it is run in a fresh process of its real runtime, and judged against the source."""

import contextlib
from typing import NamedTuple

from harness.graph.streaming.signature import ChunkSignature
from harness.model.cases import EXAMPLE, REPEATED, CaseSet
from harness.model.judging import Answers, Judgement, Refusal, judge
from harness.model.rounding import ROUNDING_TRIALS
from harness.model.thrift import repeated_rows, rows_of
from harness.model.workspace import Workspace
from harness.porting.destination import Original, WrittenFile
from harness.porting.file_tasks import RunFile, RunSideBySide, Runtime, TimeFile, TryOtherShapes
from harness.results.port_report import FileRow, OtherLengths
from harness.workers.messages import WorkerFailure
from harness.workloads.signatures import Tensors


class Verdict(NamedTuple):
    row: FileRow
    failed: list[str]
    """The titles of the cases that the file fails."""


def verify(file: WrittenFile, cases: CaseSet, original: Original, workspace: Workspace) -> Verdict:
    """Run the file on its cases, and return its row of the report."""
    workspace.progress(f"Verifying {file.path.name}", None)
    if file.original:
        original, cases = file.original, file.original.cases
    own_cases = file.own(cases)
    with contextlib.closing(Runtime(file, workspace)) as runtime:
        other_lengths = _other_lengths(runtime, cases, original)
        if other_lengths is OtherLengths.NOT_REFUSED and file.add_shape_checks:
            runtime.close()
            file.add_shape_checks()
            other_lengths = _other_lengths(runtime, cases, original)
        answers, latency = run_cases(runtime, own_cases, original)
        if file.compute_in_float64 and _is_wrong_on_ordinary_inputs(own_cases, answers):
            runtime.close()
            file.compute_in_float64()
            answers, latency = run_cases(runtime, own_cases, original)
    judgement = _judge_with_rounding(own_cases, answers, original, workspace)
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
    if isinstance(signature, ChunkSignature):
        row["stream"] = signature.layout
    return Verdict(row, list(judgement.failures))


def _is_wrong_on_ordinary_inputs(cases: CaseSet, answers: Answers) -> bool:
    wrong = [title for title in judge(cases, answers).failures if not isinstance(answers[title], Refusal)]
    return any(not cases.cases[title].is_hard for title in wrong)


def _judge_with_rounding(cases: CaseSet, answers: Answers, original: Original, workspace: Workspace) -> Judgement:
    """Judge the answers. While some are wrong that rounding may explain, measure that in one more trial."""
    judgement = judge(cases, answers)
    for trial in range(ROUNDING_TRIALS):
        wrong = [title for title in judgement.failures if not isinstance(answers[title], Refusal)]
        measured = [title for title in wrong if cases.measures_rounding(cases.cases[title])]
        if not measured or (EXAMPLE in judgement.failures and EXAMPLE not in measured) or (trial and EXAMPLE in wrong):
            break
        cases = original.rounding.added_to(cases, measured, trial, workspace)
        judgement = judge(cases, answers)
    return judgement


def run_cases(runtime: Runtime, cases: CaseSet, original: Original) -> tuple[Answers, float | None]:
    """Return the file's answer to each case, and its latency. One that refuses the example is asked no more."""
    file, signature = runtime.file, runtime.file.target.signature
    answers: dict[str, Tensors | Refusal] = {}
    latency = None
    is_thrifty = original.interface.thrift is not None
    rows = rows_of(cases.example.inputs) if is_thrifty and "batch" not in file.free else None
    ran_together: Answers = {}
    for title, case in cases.cases.items():
        arrays = case.outputs | case.inputs if signature.streams else case.inputs
        try:
            task = RunFile(file.reader, file.path, signature, arrays, rows=rows)
            answers[title] = ran_together.get(title) or runtime.call(task)
            if title == EXAMPLE and not isinstance(answers[title], Refusal):
                latency = runtime.call(TimeFile(file.reader, file.path, signature.first_call(arrays)))
                if is_thrifty:
                    ran_together = runtime.call(RunSideBySide(file.reader, file.path, _thin(cases), rows=rows))
        except WorkerFailure as failure:
            answers[title] = Refusal(str(failure))
        if latency is None:
            break
    return answers, latency


def _thin(cases: CaseSet) -> dict[str, Tensors]:
    """Return the inputs that can share a batch. One that a guard refuses would take all others with it."""
    others = {title: case.inputs for title, case in cases.cases.items() if title not in (EXAMPLE, REPEATED)}
    return {title: inputs for title, inputs in others.items() if not any(each.refuses(inputs) for each in cases.guards)}


def _other_lengths(runtime: Runtime, cases: CaseSet, original: Original) -> OtherLengths | None:
    file = runtime.file
    taken = file.own(cases).cases
    probes: list[tuple[Tensors, Tensors | None]] = [(inputs, None) for inputs in original.interface.refused]
    for title, case in cases.cases.items():
        if title not in taken and not set(case.changed) <= set(file.free) and not cases.may_refuse(case):
            if original.interface.thrift and "batch" not in (*case.changed, *file.free):
                rows = rows_of(cases.example.inputs)
                probes.append((repeated_rows(case.inputs, rows), repeated_rows(case.outputs, rows)))
            else:
                probes.append((case.inputs, case.outputs))
    if not probes:
        return OtherLengths.ANY if "time" in file.free else None
    try:
        return runtime.call(TryOtherShapes(file.reader, file.path, probes))
    except WorkerFailure:  # a crash is no refusal to rely on
        return OtherLengths.NOT_REFUSED
