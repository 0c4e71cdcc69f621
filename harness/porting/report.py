"""Putting a port's findings into its report."""

from pathlib import Path

from harness.graph.guards import Guard
from harness.porting.delivery import other_models
from harness.porting.destination import Original, Written
from harness.porting.snippets import codec_snippet, snippet
from harness.porting.targets import Format
from harness.results.port_report import FileRow, GuardRow, LayerRow, PortReport, TensorRow, Verification
from harness.results.records import FORMAT
from harness.workloads.signatures import STREAM, Tensors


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
        python=_snippet(written, rows, folder) if passed else None,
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


def _snippet(written: Written, rows: list[FileRow], folder: Path) -> str | None:
    """Return code for a codec's two TFLite files, or else for the one that streams, or else for the whole model."""
    pairs = zip(written.files, rows, strict=True)
    files = {row["part"]: (file, row) for file, row in pairs if file.is_delivered and row["format"] == Format.TFLITE}
    if not files:
        return None
    if {"encoder", "decoder"} <= files.keys():
        (encoder, encoder_row), (_, decoder_row) = files["encoder"], files["decoder"]
        return codec_snippet(folder / encoder_row["name"], folder / decoder_row["name"], encoder.target.signature)
    file, row = files.get(STREAM) or next(iter(files.values()))
    scales = row["quantised"]["scales"] if row["quantised"] else {}
    return snippet(folder / row["name"], file.target.signature, written.cases.example.inputs, scales)
