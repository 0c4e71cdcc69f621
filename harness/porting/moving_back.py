"""`port model.keras --into FACTORY`: moving the weights of a ported model, trained further, back to torch."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.frameworks import framework_module
from harness.model.factory_source import FactorySource, WeightsFile
from harness.model.source import ModelSource
from harness.model.workspace import Workspace
from harness.porting.destination import Original, Written, WrittenFile
from harness.porting.export import Export
from harness.porting.targets import Format, Target
from harness.workers import start_folder
from harness.workers.task import Context, Task
from harness.workloads.signatures import Run, Tensors

_TORCH_FILE = Export([Format.TORCH], None, None)


def is_keras_file(source: object) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() == Format.KERAS.suffix


@dataclass(frozen=True)
class MovedBack:
    """The destination of a port that writes `model.pt`, and holds the torch model with it to the trained file."""

    trained: Path
    into: str
    quantising: None = None

    def file_names(self) -> list[str]:
        return _TORCH_FILE.file_names()

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        """Do nothing: `with_trained_weights` has needed both frameworks already."""

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written:
        written = _TORCH_FILE.write(original, workspace, cautious)
        signature = written.files[0].target.signature
        trained = WrittenFile(
            path=self.trained,
            target=Target(signature, Format.KERAS),
            reader=_TrainedReader(signature.outputs),
            free={},
            tried_axes=original.interface.axes,
            is_delivered=False,
            advice="Keep its layers unchanged, and pass the --weights that it was ported with, for the buffers.",
        )
        notes = [f"model.pt has the weights of {self.trained}. Load it with model.load_state_dict(torch.load(path))."]
        return Written([*written.files, trained], written.cases, written.free, notes=notes)


@dataclass(frozen=True)
class _TrainedReader:
    outputs: tuple[str, ...]
    framework: str = "tf"

    def open(self, context: Context, path: Path) -> Run:
        run: Run = framework_module("tf", "convert.keras_file").open_with_our_layers(path, self.outputs)
        return run


def with_trained_weights(source: ModelSource, trained: Path, workspace: Workspace) -> FactorySource:
    """Return the source with the file's weights. Generating its twin again shows where Keras keeps each of them."""
    if not trained.is_file():
        raise InputError(f"No such file: {trained}. Check the path.")
    if not isinstance(source, FactorySource) or source.framework != "torch":
        raise InputError(
            f"{trained} goes back into the torch model that it came from. Pass --into that FILE.py:FACTORY."
        )
    source.convert(workspace, source.describe(workspace, ()), cautious=False)
    workspace.progress(f"Reading the weights of {trained.name}", None)
    tensors = workspace.call("tf", ReadTrained(source, workspace.folder, trained))
    path = workspace.folder / "trained.pt"
    workspace.call("torch", SaveTrained(source, tensors, path))
    workspace.end_workers()
    return dataclasses.replace(source, weights=WeightsFile(path, origin=trained))


@dataclass(frozen=True)
class ReadTrained(Task[Tensors]):
    """Reply with the file's weights under torch's names, and in its layouts."""

    source: FactorySource
    folder: Path
    trained: Path

    def run(self, context: Context) -> Tensors:
        twin = self.source.load(context, self.folder)
        with start_folder.visit():
            tensors: Tensors = framework_module("tf", "convert.trained_weights").torch_weights(twin, self.trained)
        return tensors


@dataclass(frozen=True)
class SaveTrained(Task[None]):
    source: FactorySource
    tensors: Tensors
    path: Path

    def run(self, context: Context) -> None:
        framework_module("torch", "convert.export").write_with(self.source.user_model(context), self.tensors, self.path)
