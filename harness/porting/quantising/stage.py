"""Putting a quantised file in the place of a verified one, and saying what that costs."""

import contextlib
import itertools
from collections.abc import Sequence

from harness.errors import InputError, TwinbenchError
from harness.model.cases import CaseSet
from harness.model.judging import judge_quantised
from harness.model.source import Answered
from harness.model.workspace import Workspace
from harness.porting.destination import Original, WrittenFile
from harness.porting.file_tasks import Runtime
from harness.porting.quantising.errors import VaryingAxes, accuracy
from harness.porting.quantising.examples import Examples, split_examples
from harness.porting.quantising.request import Quantising
from harness.porting.quantising.search import Outcome, QuantiseFile
from harness.porting.verification import Verdict, run_cases
from harness.results.port_report import LayerNote, QuantisationCost, Quantised
from harness.workers.messages import WorkerFailure
from harness.workloads.signatures import Tensors

_NAMED_LAYERS = 5
_NO_EXAMPLES = Examples("", [], 0, [], 0, [])


def quantise(
    file: WrittenFile, verified: Verdict, request: Quantising, cases: CaseSet, original: Original, workspace: Workspace
) -> Verdict:
    """Quantise the file, measure it on examples that calibration has not seen, and run it on its cases once more."""
    workspace.progress(f"Quantising {file.path.name}", None)
    original, own_cases = file.original or original, file.own(cases)
    examples = split_examples(original.data, original.interface) if original.data else _NO_EXAMPLES
    if request.max_error and not examples.held_out:
        raise InputError("--max-error needs examples that calibration does not see. Pass --data with two or more.")
    outcome = _quantise_file(file, request, examples, original, workspace)
    with contextlib.closing(Runtime(file, workspace)) as runtime:
        answers, latency = run_cases(runtime, own_cases, original)
    floats = [name for name, x in own_cases.example.outputs.items() if x.dtype.kind == "f"]
    errors = [each["error"] for name, each in outcome.output_errors.items() if name in floats]
    judgement = judge_quantised(own_cases, answers, max(errors, default=None))
    row, lines = verified.row, dict(reversed(file.layers))
    costly = itertools.islice(outcome.layer_errors.items(), _NAMED_LAYERS)
    row["quantised"] = Quantised(
        mode=str(request.mode),
        rms_error=judgement.error,
        cost=None if judgement.problem else _cost(outcome, examples, original, workspace),
        float32_bytes=row["bytes"],
        float32_latency_s=row["latency_s"],
        measured_on=examples.origin if examples.held_out else None,
        examples=examples.held_out_count,
        calibration_examples=examples.calibration_count if request.mode.activations else 0,
        outputs=outcome.output_errors,
        accuracy=_accuracy(outcome, examples),
        costly_layers=[LayerNote(layer=name, line=lines.get(name, ""), error=error) for name, error in costly],
        spared_layers=outcome.spared,
        float_layers=[
            LayerNote(layer=name, line=lines.get(name, ""), reason=why) for name, why in outcome.float_layers.items()
        ],
        scales=outcome.scales,
    )
    row.update({"bytes": file.path.stat().st_size, "latency_s": latency})
    row.update({"passed": judgement.problem is None, "problem": judgement.problem})
    return Verdict(row, list(judgement.failures))


def _quantise_file(
    file: WrittenFile, request: Quantising, examples: Examples, original: Original, workspace: Workspace
) -> Outcome:
    task = QuantiseFile(
        path=file.path,
        signature=file.target.signature,
        request=request,
        calibration=examples.calibration,
        held_out=examples.held_out,
        batch_size=max(1, examples.held_out_count // max(1, len(examples.held_out))),
        varying=_varying_axes(original.cases),
        scaling=original.interface.scaling,
    )
    try:
        return workspace.launcher.call(None, task)
    except InputError:
        raise
    except WorkerFailure as failure:
        raise TwinbenchError(f"Quantising {file.path.name} failed, so no file was written. {failure}") from None


def _varying_axes(cases: CaseSet) -> VaryingAxes:
    """Return the axes of each output that had another size in some case."""
    found = {}
    for name, y in cases.example.outputs.items():
        shapes = {case.outputs[name].shape for case in cases.cases.values() if case.outputs[name].ndim == y.ndim}
        found[name] = [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if len(set(sizes)) > 1]
    return found


def _cost(outcome: Outcome, examples: Examples, original: Original, workspace: Workspace) -> QuantisationCost | None:
    """Return the task's own measure before and after quantising, if there is one and the targets suit it."""

    def quality(outputs: Sequence[Tensors]) -> tuple[str, float] | None:
        answers = list(itertools.starmap(Answered, zip(examples.held_out, outputs, examples.targets, strict=True)))
        return original.source.quality(workspace, answers) if answers else None

    try:
        before, after = quality(outcome.before), quality(outcome.after)
    except TwinbenchError:  # the other arrays of --data need not be targets
        return None
    if before is None or after is None:
        return None
    return QuantisationCost(measure=before[0], examples=examples.held_out_count, before=before[1], after=after[1])


def _accuracy(outcome: Outcome, examples: Examples) -> QuantisationCost | None:
    before, after = (accuracy(each, examples.targets) if each else None for each in (outcome.before, outcome.after))
    if before is None or after is None:
        return None
    return QuantisationCost(measure="accuracy", examples=examples.held_out_count, before=before, after=after)
