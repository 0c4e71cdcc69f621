"""A whole port: from a source to a folder of verified files and their report."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.data.source import Source, as_source
from harness.errors import InputError, unknown_name
from harness.files import (
    PathLike,
    check_output_folder,
    make_output_folder,
    replacing,
    scratch_folder,
    to_json,
    write_atomically,
)
from harness.porting.architecture import architecture_name
from harness.porting.bench import Bench
from harness.porting.cases import make_cases
from harness.porting.snippet import tflite_snippet
from harness.porting.sources import REPORT_FILE, is_model_file, load_source
from harness.porting.targets import LAYER_FILE, QUANTISATIONS, SUFFIXES, choose_formats, streams, targets_for
from harness.porting.verifying import TOLERANCE
from harness.progress import Progress, silent
from harness.results.records import FORMAT
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workloads.arms import FRAMEWORKS


def port(
    source: PathLike,
    *,
    to: str | Sequence[str] = tuple(SUFFIXES),
    data: Source | PathLike | None = None,
    quantize: str | None = None,
    onnx_exporter: str | None = None,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write and verify a model's files: `twinbench port`. Returns what its `--json` prints.

    Unless `passed` is true, no model file and no `port.json` has been written.
    """
    formats, path = choose_formats(to), Path(source)
    _check_options(formats, quantize, onnx_exporter)
    check_output_folder(out, [REPORT_FILE], overwrite)
    with scratch_folder() as work:
        progress("Reading the source", None)
        launcher = Launcher(threads=1, timeout=timeout, python=python or {})
        model = load_source(path, launcher, work)
        targets = targets_for(model, formats)
        names = [target.name for target in targets] + [LAYER_FILE] * ("keras" in formats and streams(model))
        check_output_folder(out, names, overwrite)
        cases = make_cases(model, as_source(data), quantising=quantize is not None)
        folder = make_output_folder(out, "port")
        launcher = dataclasses.replace(launcher, log=folder / LOG_FILE)
        bench = Bench(work, model, cases, launcher, onnx_exporter or model.framework, progress)
        judge = bench.run_source(path if is_model_file(path) else None)
        bench.onnx_exporter = onnx_exporter or bench.source_framework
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
            "left_from_before": _other_models(folder, names),
            "python": tflite_snippet(model, folder) if "tflite" in formats and not wrong else None,
            "preprocessing": dataclasses.asdict(model.preprocessing),
        }
        if not wrong:
            _deliver([work / "float" / name for name in names], folder, report)
    return report


def _check_options(formats: Sequence[str], quantize: str | None, onnx_exporter: str | None) -> None:
    if quantize not in (None, *QUANTISATIONS):
        raise unknown_name("--quantize", str(quantize), QUANTISATIONS)
    if quantize and "tflite" not in formats:
        raise InputError("--quantize applies to TFLite files. Add tflite to --to.")
    if onnx_exporter not in (None, *FRAMEWORKS):
        raise unknown_name("--onnx-exporter", str(onnx_exporter), FRAMEWORKS)


def _other_models(folder: Path, names: Sequence[str]) -> list[str]:
    suffixes = {f".{suffix}" for suffix in SUFFIXES.values()}
    return sorted(path.name for path in folder.iterdir() if path.suffix in suffixes and path.name not in names)


def _deliver(files: Sequence[Path], folder: Path, report: dict[str, Any]) -> None:
    """The report goes last, and an earlier one first, so that it never vouches for files that are not its own."""
    (folder / REPORT_FILE).unlink(missing_ok=True)
    for file in files:
        with replacing(folder / file.name) as partial:
            shutil.copyfile(file, partial)
    write_atomically(folder / REPORT_FILE, to_json(report))
