"""Reading a Keras or torch file of an earlier port back into a checkpoint."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from harness.data.examples import Preprocessing
from harness.data.scaling import Scaling
from harness.errors import InputError
from harness.frameworks import framework_module
from harness.model.architecture import not_ours, parse_architecture
from harness.model.checkpoint import Checkpoint, Run
from harness.workers.launcher import Launcher
from harness.workers.task import Context, Task
from harness.workloads.contract import State
from harness.workloads.signatures import Tensors

REPORT_FILE = "port.json"
FRAMEWORK_BY_SUFFIX = {".keras": "tf", ".pt": "torch", ".pth": "torch"}


@dataclass(frozen=True)
class FileContent:
    architecture: str
    weights: Tensors
    scaling: Scaling | None


@dataclass(frozen=True)
class ReadModelFile(Task[FileContent]):
    path: Path

    def run(self, context: Context) -> FileContent:
        content: FileContent = framework_module(context.framework, "convert.builtin_model").read_file(self.path)
        return content


def is_ported_file(path: Path) -> bool:
    return path.suffix.lower() in FRAMEWORK_BY_SUFFIX and not path.is_dir()


def read_ported_file(path: Path, launcher: Launcher) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"No such file: {path}. Check the path.")
    framework = FRAMEWORK_BY_SUFFIX[path.suffix.lower()]
    content = launcher.call(framework, ReadModelFile(path))
    workload, settings = parse_architecture(content.architecture, path)
    if {name: value.shape for name, value in content.weights.items()} != workload.shapes(settings):
        raise not_ours(path)
    unnamed = Preprocessing([str(channel) for channel in range(workload.input_spec(settings).channels)])
    known = _preprocessing_beside(path, content.architecture) or unnamed
    preprocessing = dataclasses.replace(known, scaling=content.scaling)
    return Checkpoint(workload, settings, preprocessing, State(content.weights), Run(f"{framework}:file", None, ""))


def _preprocessing_beside(path: Path, architecture: str) -> Preprocessing | None:
    """Return the names of columns, classes and words. They are not in a model's file, but in its port's report."""
    try:
        report = json.loads(path.with_name(REPORT_FILE).read_text())
        return Preprocessing.from_dict(report["preprocessing"]) if report["architecture"] == architecture else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
