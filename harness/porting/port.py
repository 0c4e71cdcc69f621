"""A whole port: from a source to a folder of verified files and their report."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.data.file_source import Source, as_source
from harness.errors import InputError, unknown_name
from harness.files import (
    PathLike,
    scratch_folder,
)
from harness.model.architecture import architecture_name
from harness.model.builtin_source import is_model_file, load_source
from harness.model.factory import is_factory
from harness.model.factory_source import UserSource
from harness.porting.bench import Bench
from harness.porting.cases import make_cases
from harness.porting.delivery import REPORT_FILE, Output, deliver, other_models
from harness.porting.hand_written import port_into
from harness.porting.snippet import tflite_snippet
from harness.porting.targets import LAYER_FILE, QUANTISATIONS, SUFFIXES, choose_formats, streams, targets_for
from harness.porting.user.port import UserPort
from harness.porting.verifying import TOLERANCE
from harness.progress import Progress, silent
from harness.results.records import FORMAT
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workloads.arms import check_framework


def port(
    source: PathLike,
    *,
    to: str | Sequence[str] | None = None,
    data: Source | PathLike | None = None,
    quantize: str | None = None,
    onnx_exporter: str | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    allow_pickle: bool = False,
    dynamic: str | Sequence[str] = (),
    into: str | None = None,
    framework: str | None = None,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write and verify a model's files: `twinbench port`. Returns what its `--json` prints.

    Unless `passed` is true, no model file and no `port.json` has been written.
    """
    formats = choose_formats(to if to is not None else ("keras", "tflite") if is_factory(source) else tuple(SUFFIXES))
    _check_options(formats, quantize, onnx_exporter)
    launcher, output = Launcher(threads=1, timeout=timeout, python=python or {}), Output(out, overwrite)
    output.check([REPORT_FILE])
    if not is_factory(source):
        own_model = {"weights": weights, "weights-key": weights_key, "allow-pickle": allow_pickle}
        _refuse(own_model | {"dynamic": dynamic, "into": into, "framework": framework}, "is for a FILE.py:FACTORY")
        return _port_checkpoint(
            Path(source), formats, as_source(data), quantize, onnx_exporter, launcher, output, progress
        )
    model = UserSource.checked(str(source), weights, weights_key, allow_pickle)
    _refuse({"onnx-exporter": onnx_exporter == "torch"}, "torch is for twinbench's own models")
    if into is not None:
        _refuse({"to": to, "data": data, "quantize": quantize, "dynamic": dynamic}, "does not go with --into")
        return port_into(model, into, framework, launcher, output, progress)
    model.require_torch(framework, "To move Keras weights into a torch model of yours, pass --into FILE.py:FACTORY.")
    axes = [axis.strip() for text in ([dynamic] if isinstance(dynamic, str) else dynamic) for axis in text.split(",")]
    return UserPort(model, formats, axes, as_source(data), quantize, launcher, progress).run(output)


def _refuse(options: Mapping[str, object], why: str) -> None:
    for name in (name for name, value in options.items() if value):
        raise InputError(f"--{name} {why}. Leave it out.")


def _port_checkpoint(
    path: Path,
    formats: Sequence[str],
    data: Source | None,
    quantize: str | None,
    onnx_exporter: str | None,
    launcher: Launcher,
    output: Output,
    progress: Progress,
) -> dict[str, Any]:
    with scratch_folder() as work:
        progress("Reading the source", None)
        model = load_source(path, launcher, work)
        targets = targets_for(model, formats)
        names = [target.name for target in targets] + [LAYER_FILE] * ("keras" in formats and streams(model))
        output.check(names)
        cases = make_cases(model, data, quantising=quantize is not None)
        folder = output.make()
        launcher = dataclasses.replace(launcher, log=folder / LOG_FILE)
        bench = Bench(work, model, cases, launcher, onnx_exporter, progress)
        judge = bench.run_source(path if is_model_file(path) else None)
        left_out = sum(int(mask.sum()) for mask in judge.undecided.values())
        bench.write(targets, quantize)
        rows = [bench.check(target, judge, quantize) for target in targets]
        wrong = [(target, row) for target, row in zip(targets, rows, strict=True) if not row["passed"]]
        for target, row in {
            target.format: (target, row) for target, row in wrong[::-1] if not row["quantised"]
        }.values():
            row["first_wrong_layer"] = bench.first_wrong_layer(target, judge)
        spec = model.workload.input_spec(model.settings)
        report = {
            "format": FORMAT,
            "kind": "port",
            "passed": not wrong,
            "folder": str(folder),
            "source": {
                "path": str(path),
                "framework": bench.source_framework,
                "weights_sha256": model.weights_sha256(),
            },
            "workload": model.workload.name,
            "architecture": architecture_name(model.workload, model.settings),
            "input": {"shape": [None, spec.length, spec.channels], "dtype": spec.dtype},
            "window": model.settings.window,
            "onnx_exporter": bench.onnx_exporter if "onnx" in formats else None,
            "verification": {
                "tolerance": TOLERANCE,
                "inputs": cases.origin,
                "cases": {name: x.shape for name, x in cases.inputs.items()},
                "frames_left_out": left_out,
            },
            "files": rows,
            "left_from_before": other_models(folder, names),
            "python": tflite_snippet(model, folder) if "tflite" in formats and not wrong else None,
            "preprocessing": dataclasses.asdict(model.preprocessing),
        }
        if not wrong:
            deliver([work / "float" / name for name in names], folder, report)
    return report


def _check_options(formats: Sequence[str], quantize: str | None, onnx_exporter: str | None) -> None:
    if quantize not in (None, *QUANTISATIONS):
        raise unknown_name("--quantize", str(quantize), QUANTISATIONS)
    if quantize and "tflite" not in formats:
        raise InputError("--quantize applies to TFLite files. Add tflite to --to.")
    check_framework(onnx_exporter, "--onnx-exporter")
