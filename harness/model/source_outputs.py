"""Running a source on its test inputs, which gives the cases that every file of a port is judged by."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.errors import InputError, TwinbenchError
from harness.model.cases import EXAMPLE, REPEATED, Case, CaseSet
from harness.model.inputs import varied_inputs
from harness.model.source import Interface, ModelSource, UserData
from harness.model.thrift import run_each
from harness.model.user_data import verified_inputs
from harness.model.workspace import Workspace
from harness.workers.task import Context, Task
from harness.workloads.contract import Trace
from harness.workloads.signatures import Run, Tensors


@dataclass(frozen=True)
class RunSource(Task[dict[str, Tensors]]):
    """Run the source on each input. Those that it refuses are missing from the reply, but for the example."""

    source: ModelSource
    inputs: dict[str, Tensors]
    side_by_side: bool

    def run(self, context: Context) -> dict[str, Tensors]:
        model = self.source.original(context)
        replies = run_each(model, self.inputs, self.side_by_side)
        return replies if EXAMPLE in replies else {EXAMPLE: model(self.inputs[EXAMPLE]), **replies}


@dataclass(frozen=True)
class TraceModel(Task[Trace]):
    """Follow an input through the layers of the source's model or, given a `file`, of the one that was saved there."""

    source: ModelSource
    folder: Path
    inputs: Tensors
    file: Path | None = None

    def run(self, context: Context) -> Trace:
        model = self.source.load(context, self.folder)
        if self.file:
            model.load_weights(self.file)
        return model.trace(self.inputs)


def check_repeatable(run: Run, example: Tensors) -> None:
    """Refuse a model that no file could be verified against."""
    expected = run(example)
    if not all(np.isfinite(output).any() for output in expected.values() if output.size):
        raise InputError("The model gives only NaN or infinity on its example. Check its weights and the example.")
    again = run(example)
    if not all(np.allclose(again[name], output, 1e-4, 1e-6, equal_nan=True) for name, output in expected.items()):
        raise InputError(
            "In inference mode the model gives other outputs on each call, so no port of it can be verified. "
            "It draws random numbers (F.dropout needs training=self.training), or keeps state between calls, as a "
            "stateful layer does: take the state as an input, and return the new one."
        )


def make_cases(source: ModelSource, interface: Interface, data: UserData | None, workspace: Workspace) -> CaseSet:
    """Return the example, the user's data and varied inputs, with the source's outputs. The last is the example."""
    given = verified_inputs(data, interface) if data else {}
    inputs = {EXAMPLE: interface.example, **given, **interface.samples}
    if interface.thrift:
        inputs.update(varied_inputs(interface.thrift.short, interface.axes, interface.scaling))
        inputs.update(varied_inputs(interface.thrift.thin, {"batch": interface.axes["batch"]}, interface.scaling))
    else:
        inputs.update(varied_inputs(interface.example, interface.axes, interface.scaling))
    cases = _run(source, interface, inputs, given, workspace)
    if given and not any(case.is_users for case in cases.values()):
        raise InputError("The model fails on --data, or gives NaN. Check that it holds what the model takes.")
    for axis in interface.free:
        if not any(axis in case.changed for case in cases.values()):
            raise InputError(
                f"The model ran with no other size of {axis}, so it cannot be freed. Leave it out of --dynamic."
            )
    case_set = CaseSet({**cases, REPEATED: cases[EXAMPLE]}, interface.tolerance, interface.scaling)
    return _with_undecided_left_out(source, case_set)


def _run(
    source: ModelSource, interface: Interface, inputs: dict[str, Tensors], users: Collection[str], workspace: Workspace
) -> dict[str, Case]:
    """Return a case for each input, unless the source refuses it or makes NaN of it."""
    outputs = workspace.call(interface.framework, RunSource(source, inputs, interface.thrift is not None))
    example = outputs[EXAMPLE]
    cases = {}
    for title, found in outputs.items():
        if found.keys() != example.keys() or (_is_finite(example) and not _is_finite(found)):
            continue
        cases[title] = Case(inputs[title], found, interface.changed_axes(inputs[title]), is_users=title in users)
    return cases


def _is_finite(outputs: Tensors) -> bool:
    return all(np.isfinite(output).all() for output in outputs.values())


def _with_undecided_left_out(source: ModelSource, case_set: CaseSet) -> CaseSet:
    scale = case_set.scale(next(iter(case_set.example.outputs)))
    cases = {
        title: dataclasses.replace(case, left_out=source.undecided(case.inputs, case.outputs, scale))
        for title, case in case_set.cases.items()
    }
    first_frames = [case.left_out[:, 0] for case in cases.values() if case.left_out is not None]
    if first_frames and np.concatenate(first_frames).mean() > 0.5:
        raise TwinbenchError(
            "The source does not compute the model that its weights describe, so no port of it can be verified. "
            "Port a model whose layers are unchanged."
        )
    return case_set.with_cases(cases)
