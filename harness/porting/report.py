"""Putting a port's findings into its report, with the few lines of Python that run its TFLite file."""

import keyword
from pathlib import Path

from harness.graph.guards import Guard
from harness.porting.delivery import other_models
from harness.porting.destination import Original, Written
from harness.porting.targets import Format, Target
from harness.results.port_report import FileRow, GuardRow, LayerRow, PortReport, TensorRow, Verification
from harness.results.records import FORMAT
from harness.workloads.signatures import STATE, Tensors

_OPENING = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter

run = Interpreter({path!r}).get_signature_runner()
"""
_WHOLE = """\
outputs = run({inputs})  # your data
output = outputs[{output!r}]
"""
_STREAM = """\
recording = np.zeros((100, {channels}), np.float32)  # your data, in its own units
state = np.zeros((1, {state}), np.float32)
for frame in recording:
    result = run(frame=frame[None], state=state)
    output, state = result["output"][0], result["next_state"]
"""


def port_report(
    original: Original, written: Written, rows: list[FileRow], into: str | None, folder: Path
) -> PortReport:
    interface, example = original.interface, written.cases.example
    passed = bool(rows) and all(row["passed"] for row in rows)
    delivered = [file for file in written.files if file.is_delivered]
    report = PortReport(
        format=FORMAT,
        kind="port",
        passed=passed,
        folder=str(folder),
        source={"path": str(original.source), "framework": interface.framework},
        into=into,
        checked=[str(file.path) for file in written.files if not file.is_delivered],
        parameters=interface.parameters,
        inputs=_tensor_rows(example.inputs),
        outputs=_tensor_rows({name: x for name, x in example.outputs.items() if name not in interface.extra_outputs}),
        axes=written.free,
        loops=written.loops,
        onnx_exporter=written.onnx_exporter,
        notes=[*interface.notes, *written.notes],
        guards=[*map(_guard_row, written.cases.guards), *written.inner_guards],
        verification=_verification(original, written),
        layers=[LayerRow(source=a, target=b, kind=kind, error=error) for a, b, kind, error in written.matches],
        files=rows,
        problem=written.problem,
        first_wrong_layer=written.first_wrong_layer,
        left_from_before=other_models(folder, [file.path.name for file in delivered]),
        python=_snippet([file.target for file in delivered], example.inputs, folder) if passed else None,
    )
    original.source.add_to_report(report)
    return report


def _guard_row(guard: Guard) -> GuardRow:
    return GuardRow(condition=str(guard.condition), reason=guard.reason)


def _tensor_rows(tensors: Tensors) -> dict[str, TensorRow]:
    return {name: {"shape": x.shape, "dtype": x.dtype.name} for name, x in tensors.items()}


def _verification(original: Original, written: Written) -> Verification:
    cases = written.cases.cases
    return Verification(
        tolerance=written.cases.tolerance,
        inputs=original.data.origin if original.data else "fresh random inputs",
        cases={title: [x.shape for x in case.inputs.values()] for title, case in cases.items()},
        frames_left_out=sum(int(case.left_out.sum()) for case in cases.values() if case.left_out is not None),
    )


def _snippet(targets: list[Target], example: Tensors, folder: Path) -> str | None:
    """Return code for the TFLite file that streams, if there is one, and else for the whole model."""
    targets = [target for target in targets if target.format is Format.TFLITE]
    if not targets:
        return None
    target = next((target for target in targets if target.signature.streams), targets[0])
    signature = target.signature
    if signature.streams:
        body = _STREAM.format(channels=example[signature.streams].shape[-1], state=signature.inputs[STATE].shape[1])
    else:
        inputs = ", ".join(_keyword_argument(name, f"np.zeros({x.shape}, np.{x.dtype})") for name, x in example.items())
        body = _WHOLE.format(inputs=inputs, output=signature.outputs[0])
    return _OPENING.format(path=str(folder / target.name)) + body


def _keyword_argument(name: str, value: str) -> str:
    return f"{name}={value}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{{{name!r}: {value}}}"
