"""What is ported: a checkpoint, or a Keras or torch file of an earlier port."""

import dataclasses
import json
from pathlib import Path

import numpy as np

from harness.data.examples import Preprocessing
from harness.data.scaling import Scaling
from harness.errors import InputError
from harness.model.architecture import not_ours, parse_architecture
from harness.model.checkpoint import Checkpoint, Run, load_checkpoint
from harness.porting.delivery import REPORT_FILE
from harness.workers.launcher import Launcher
from harness.workloads.contract import State

_READERS = {".keras": "tf", ".pt": "torch", ".pth": "torch"}


def is_model_file(path: Path) -> bool:
    return path.suffix.lower() in _READERS and not path.is_dir()


def load_source(path: Path, launcher: Launcher, work: Path) -> Checkpoint:
    if path.suffix.lower() in (".tflite", ".onnx", ".h5"):
        raise not_ours(path)
    model = _imported(path, launcher, work) if is_model_file(path) else load_checkpoint(path)
    for name, value in model.state.weights.items():
        if not np.isfinite(value).all():
            raise InputError(f"{path} holds NaN or infinity in {name}. Port weights from before the training diverged.")
    return model


def _imported(path: Path, launcher: Launcher, work: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"No such file: {path}. Check the path.")
    framework = _READERS[path.suffix.lower()]
    read = launcher.call(framework, "harness.porting.tasks:read_source", {"file": str(path), "work": str(work)}).answer
    workload, settings = parse_architecture(read["architecture"], path)
    weights = dict(np.load(work / "imported.npz"))
    if {name: value.shape for name, value in weights.items()} != workload.shapes(settings):
        raise not_ours(path)
    unnamed = Preprocessing([str(channel) for channel in range(workload.input_spec(settings).channels)])
    known = _described_beside(path, read["architecture"]) or unnamed
    preprocessing = dataclasses.replace(known, scaling=read["scaling"] and Scaling(**read["scaling"]))
    return Checkpoint(workload, settings, preprocessing, State(weights), Run(f"{framework}:file", None, ""))


def _described_beside(path: Path, architecture: str) -> Preprocessing | None:
    """Names of columns, classes and words are not in a model's file, but in the report of the port that wrote it."""
    try:
        report = json.loads(path.with_name(REPORT_FILE).read_text())
        return Preprocessing.from_dict(report["preprocessing"]) if report["architecture"] == architecture else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
