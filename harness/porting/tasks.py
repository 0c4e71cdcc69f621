"""Inside workers: read a source, write files, and run them. Arrays travel in .npz files in the work folder."""

import dataclasses
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from harness.model.checkpoint import load_checkpoint
from harness.porting.contract import Opened, porting_of
from harness.porting.runtimes import open_onnx, open_tflite
from harness.porting.targets import INPUTS, OUTPUTS, Target
from harness.workers.task_loop import Context, first_line
from harness.workloads.description import Tensors

_LATENCY_S, _LATENCY_CALLS = 0.3, 5


def read_source(context: Context, file: str, work: str) -> dict[str, Any]:
    imported = porting_of(context.framework).read_file(Path(file))
    _save(Path(work, "imported.npz"), imported.weights)
    return {"architecture": imported.architecture, "scaling": imported.scaling and dataclasses.asdict(imported.scaling)}


def run_source(context: Context, file: str | None, work: str) -> None:
    """The outputs to match: of the source `file` itself, or of the checkpoint's twin with its scaling done in NumPy."""
    model, results = load_checkpoint(work), {}
    predictor = context.backend.predictor(model.workload, model.settings, model.state.weights)
    opened = porting_of(context.framework).open_file(Path(file), alone=False) if file else None
    scaling = model.preprocessing.scaling
    for case, x in np.load(Path(work, "inputs.npz")).items():
        scaled = scaling.apply(x) if scaling else x
        if getattr(model.settings, "codebook_size", 0):
            results[f"{case}/index"] = predictor.call("run", scaled)["indices"].astype(np.int32)
        if opened:
            results[f"{case}/output"] = opened(x=x)["output"]
        else:
            output = predictor.call("__call__", scaled)
            results[f"{case}/output"] = scaling.invert(output) if scaling else output
    _save(Path(work, "source.npz"), results)


def write_files(context: Context, targets: list[list[str]], work: str, quantisation: str | None) -> dict[str, float]:
    """Into `float/`, and quantised ones into `quantised/`. Returns the seconds that each took."""
    exporter, seconds = porting_of(context.framework).exporter(load_checkpoint(work)), {}
    for target in (Target(*fields) for fields in targets):
        context.emit({"file": target.name})
        started = time.perf_counter()
        exporter.write(target, Path(work, "float", target.name))
        if quantisation and target.quantisable:
            calibration = np.load(Path(work, "calibration.npy"))
            exporter.write_quantised(target, Path(work, "quantised", target.name), quantisation, calibration)
        seconds[target.name] = time.perf_counter() - started
    return seconds


def run_file(context: Context, target: list[str], file: str, work: str, wrong_lengths: list[int]) -> dict[str, Any]:
    """Every case in turn through one opened file, so that state left over from an earlier call shows."""
    part, settings = Target(*target).part, load_checkpoint(work).settings
    opened, inputs = _open(context, Target(*target), Path(file)), dict(np.load(Path(work, "inputs.npz")))
    if part == "decoder":
        source = np.load(Path(work, "source.npz"))
        inputs = {case: source[f"{case}/index"] for case in inputs}

    def first_call(x: np.ndarray) -> Tensors:
        if part == "model":
            return {"x": x}
        state = np.zeros((len(x), settings.history * settings.channels), np.float32)
        return {INPUTS[part][0]: np.ascontiguousarray(x[:, 0]), "state": state}

    def run(x: np.ndarray) -> np.ndarray:
        if part == "model":
            return opened(x=x)["output"]
        state, frames = first_call(x)["state"], []
        for frame in np.ascontiguousarray(x.swapaxes(0, 1)):
            results = opened(**{INPUTS[part][0]: frame, "state": state})
            state = results["next_state"]
            frames.append(results[OUTPUTS[part][0]])
        return np.stack(frames, 1)

    _save(Path(work, "found.npz"), {case: run(x) for case, x in inputs.items()})
    one = next(iter(inputs.values()))[:1]
    return {
        "latency_s": latency(opened, first_call(one)),
        "accepts_wrong_length": any(
            _accepts(opened, np.resize(one, (1, length, *one.shape[2:]))) for length in wrong_lengths
        ),
    }


def write_tapped(context: Context, target: list[str], work: str) -> list[str]:
    exporter = porting_of(context.framework).exporter(load_checkpoint(work))
    return exporter.write_tapped(Target(*target), Path(work, Target(*target).name), np.load(Path(work, "traced.npy")))


def trace_file(context: Context, target: list[str], work: str, layers: list[str] | None) -> list[str]:
    """Each layer's input into `taps.npz`: from the tapped model of these `layers`, or from the file itself."""
    chosen, x = Target(*target), np.load(Path(work, "traced.npy"))
    if layers is None:
        calls = porting_of(context.framework).traced_file(Path(work, "float", chosen.name), x)
    else:
        outputs = _open(context, chosen, Path(work, chosen.name))(x=x)
        calls = [(layer, outputs[f"tap_{number}"]) for number, layer in enumerate(layers)]
    _save(Path(work, "taps.npz"), {str(number): inputs for number, (_, inputs) in enumerate(calls)})
    return [layer for layer, _ in calls]


def _open(context: Context, target: Target, path: Path) -> Opened:
    if target.reader:
        return porting_of(context.framework).open_file(path, alone=True)
    return open_tflite(path) if target.format == "tflite" else open_onnx(path)


def latency(opened: Opened, inputs: Tensors) -> float:
    opened(**inputs)
    times: list[float] = []
    until = time.perf_counter() + _LATENCY_S
    while len(times) < _LATENCY_CALLS or time.perf_counter() < until:
        started = time.perf_counter()
        opened(**inputs)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def _accepts(opened: Opened, x: np.ndarray) -> bool:
    try:
        opened(x=x)
    except Exception as error:  # each runtime refuses in its own way
        print(f"A length of {x.shape[1]} was refused: {first_line(error)}")
        return False
    return True


def _save(path: Path, arrays: dict[str, Any]) -> None:
    np.savez(path, **arrays)
