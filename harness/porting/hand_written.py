"""`port --into`: moving a user's weights into the model that they wrote by hand in the other framework."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.frameworks import other_framework
from harness.model.axis_orders import NO_MOVE, Adapter
from harness.model.cases import Case, CaseSet
from harness.model.factory import Factory
from harness.model.factory_source import FactorySource, WeightsFile
from harness.model.inputs import FIRST_RANDOM
from harness.model.layer_matching import Layer
from harness.model.model_filling import Filled, fill_model
from harness.model.source import ModelSource
from harness.model.weight_transfer import Transfer, layers_with_weights
from harness.model.workspace import Workspace
from harness.numerics import port_tolerance
from harness.porting.destination import Original, Written, WrittenFile, cases_for_another_model
from harness.porting.targets import Format, Target, whole_model
from harness.workers.task import Context, Task
from harness.workloads.signatures import Run, Tensors

_FILES = {"tf": ["model.weights.h5", "model.keras"], "torch": ["model.pt"]}
_FORMATS = {"tf": Format.KERAS, "torch": Format.TORCH}
_LOADING = {"tf": "model.load_weights(path)", "torch": "model.load_state_dict(torch.load(path))"}
_AGREE_ON_THE_EXAMPLE = "The two models agree only on inputs like the example: look at masks, padding and limits."


@dataclass(frozen=True)
class HandWritten:
    """The destination of a port that fills this model."""

    target: FactorySource
    quantising: None = None

    @classmethod
    def facing(cls, source: ModelSource, factory: Factory) -> "HandWritten":
        if factory.frameworks() == [source.framework]:
            raise InputError("--into moves weights to the other framework, but both files use the same one.")
        return cls(FactorySource(factory, other_framework(source.framework)))

    @property
    def into(self) -> str:
        return str(self.target)

    def file_names(self) -> list[str]:
        return _FILES[self.target.framework]

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        for framework in (source.framework, self.target.framework):
            workspace.launcher.preload(framework)

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written:
        source, framework = original.source, self.target.framework
        cases = original.cases.within(())
        probe = cases.cases.get(FIRST_RANDOM, cases.example)  # an example of zeros would hide most differences
        layers, buffers = workspace.call(source.framework, ReadLayers(source, probe.inputs))
        if not layers and not buffers:
            raise InputError(f"The model of {source} has no weights to move.")
        parameters, tensors = sum(layer.parameters for layer in layers), sum(len(layer.shapes) for layer in layers)
        tolerance = port_tolerance(parameters, tensors)
        cases = dataclasses.replace(cases, tolerance=tolerance)
        workspace.progress("Matching the layers", None)
        filled, saved = workspace.launcher.call(
            framework, FillModel(self.target, layers, buffers, probe, cases, workspace.folder)
        )
        transfer = filled.transfer
        if transfer is None:
            return Written([], cases, problem=filled.problem)

        files = []
        notes = _notes(transfer)
        if saved and transfer.adapter:
            target = Target(whole_model(probe.inputs, list(probe.outputs), {}), _FORMATS[framework])
            reader = FilledReader(self.target, transfer.adapter)
            axes = original.interface.axes
            files = [
                WrittenFile(workspace.folder / name, target, reader, {}, tried_axes=axes, advice=_AGREE_ON_THE_EXAMPLE)
                for name in saved
            ]
            cases = dataclasses.replace(cases_for_another_model(original, axes, workspace), tolerance=tolerance)
            notes.append(f"Load it with {_LOADING[framework]}.")
        wrong_layer = transfer.difference.target.name if transfer.difference else None
        return Written(
            files, cases, notes=notes, matches=transfer.matches, problem=filled.problem, first_wrong_layer=wrong_layer
        )


def _notes(transfer: Transfer) -> list[str]:
    notes = []
    if transfer.adapter and any(move != NO_MOVE for move in transfer.adapter.moves):
        notes.append("The two models take their inputs with the axes in another order.")
    for name in transfer.reordered:
        notes.append(f"The flatten order differs before {name}, so its weights were reordered.")
    return notes


@dataclass(frozen=True)
class ReadLayers(Task[tuple[list[Layer], list[Layer]]]):
    """Watch the source's layers on these inputs, and reply with them and with its buffers."""

    source: ModelSource
    inputs: Tensors

    def run(self, context: Context) -> tuple[list[Layer], list[Layer]]:
        model = self.source.inspect(context)
        return layers_with_weights(model, model.layers(self.inputs)), layers_with_weights(model, model.buffers())


@dataclass(frozen=True)
class FillModel(Task[tuple[Filled, list[str]]]):
    """Give the target the weights of these layers and, if it then gives the cases' outputs, save it into the folder."""

    target: FactorySource
    layers: list[Layer]
    buffers: list[Layer]
    probe: Case
    cases: CaseSet
    folder: Path

    def run(self, context: Context) -> tuple[Filled, list[str]]:
        model = self.target.inspect(context)
        filled = fill_model(model, str(self.target), self.layers, self.buffers, self.probe, self.cases)
        return filled, [] if filled.problem else model.save(self.folder)


@dataclass(frozen=True)
class FilledReader:
    """Loads a file into a fresh model from the user's factory."""

    target: FactorySource
    adapter: Adapter

    @property
    def framework(self) -> str:
        return self.target.framework

    def open(self, context: Context, path: Path) -> Run:
        model = dataclasses.replace(self.target, weights=WeightsFile(path)).user_model(context)
        return self.adapter.around(model.run, model.example)
