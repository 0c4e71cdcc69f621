"""A user's own model as a source. Its twin in the other framework is generated from its captured graph."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from harness.data.file_source import Source
from harness.errors import InputError
from harness.files import PathLike
from harness.frameworks import framework_module
from harness.graph.guards import Guard
from harness.graph.ir import Graph
from harness.model.axes import chosen_axes, find_axes
from harness.model.factory import Factory
from harness.model.generated_job import generate_job
from harness.model.inputs import Axes
from harness.model.layer_matching import Inspected
from harness.model.source import Conversion, Interface, JobRequest, Model, ModelSource, UserData
from harness.model.source_outputs import TraceModel, check_repeatable
from harness.model.user_data import read_arrays
from harness.model.workspace import Workspace
from harness.numerics import port_tolerance
from harness.results.port_report import PortReport
from harness.workers.task import Context, Task
from harness.workloads.contract import Trace
from harness.workloads.description import TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.reference import Reference
from harness.workloads.signatures import Run, Tensors


class UserModel(Protocol):
    """What a factory made, as a function with a flat list of named tensors in and out."""

    example: Tensors
    notes: list[str]
    lost_outputs: list[str]

    def run(self, inputs: Tensors) -> Tensors: ...

    def rounding_otherwise(self, seed: int) -> Run: ...

    def parameter_sizes(self) -> list[int]: ...


@dataclass(frozen=True)
class WeightsFile:
    """The user's checkpoint, and how to read it."""

    path: Path
    key: str | None = None
    allow_pickle: bool = False
    origin: Path | None = None
    """The user's file from which we have made this one."""

    @classmethod
    def checked(cls, path: PathLike | None, key: str | None, allow_pickle: bool) -> "WeightsFile | None":
        if path is None:
            if key is not None or allow_pickle:
                raise InputError("--weights-key and --allow-pickle say how to read --weights. Name that file.")
            return None
        if not Path(path).is_file():
            raise InputError(f"No such file: {path}. Pass --weights the checkpoint file itself.")
        return cls(Path(path), key, allow_pickle)


@dataclass(frozen=True)
class FactorySource(ModelSource):
    factory: Factory
    own_framework: str
    weights: WeightsFile | None = None
    forms: Path | None = None
    """The user's file of Keras forms."""

    def __str__(self) -> str:
        return str(self.factory)

    @property
    def family(self) -> str:
        return TrainableWorkload.family

    def job(self, request: JobRequest, workspace: Workspace) -> tuple[Job, Reference | None]:
        self.check_convertible("A Keras twin is generated from it.")
        return generate_job(self, self.factory, request, workspace)

    @property
    def framework(self) -> str:
        return self.own_framework

    @property
    def default_formats(self) -> Sequence[str]:
        return "keras", "tflite"

    @property
    def files(self) -> list[Path]:
        return [*self.factory.files, self.weights.path] if self.weights else self.factory.files

    def read_data(self, data: Source | None, quantising: bool) -> UserData | None:
        return read_arrays(data) if data else None

    def describe(self, workspace: Workspace, dynamic: Sequence[str]) -> Interface:
        return workspace.call(self.framework, DescribeModel(self, tuple(dynamic)))

    def convert(self, workspace: Workspace, interface: Interface, cautious: bool) -> Conversion:
        workspace.progress("Capturing the torch model", None)
        workspace.end_worker("tf")  # it may hold the model of an earlier graph
        supported = workspace.call("tf", ListOps(self.forms))
        return workspace.call("torch", CaptureGraph(self, supported, interface.free, cautious, workspace.folder))

    @property
    def takes_guards(self) -> bool:
        return True

    def set_guards(self, workspace: Workspace, guards: Sequence[Guard]) -> None:
        workspace.end_worker("tf")  # it may hold the model without them
        dataclasses.replace(Graph.load(workspace.folder), guards=list(guards)).save(workspace.folder)

    def check_convertible(self, advice: str) -> None:
        if self.framework != "torch":
            raise InputError(f"{self} is a TensorFlow model, and this takes a torch model. {advice}")

    def user_model(self, context: Context) -> UserModel:
        """Return what the factory makes, with its weights loaded. A worker calls the factory only once."""
        load = framework_module(context.framework, "convert.user_model").load_user_model
        model: UserModel = context.keep(self, functools.partial(load, self.factory, self.weights))
        return model

    def found_axes(self, context: Context) -> Axes:
        model = self.user_model(context)
        return context.keep((self, "axes"), lambda: find_axes(model.run, model.example))

    def original(self, context: Context) -> Run:
        return self.user_model(context).run

    def rounding_otherwise(self, context: Context, seed: int) -> Run:
        return self.user_model(context).rounding_otherwise(seed)

    def load(self, context: Context, folder: Path) -> Model:
        if context.framework == self.framework:
            return cast(Model, self.user_model(context))
        make = framework_module(context.framework, "convert.generated_model").GeneratedModel.of
        model: Model = context.keep(self, lambda: make(Graph.load(folder), self.factory.name, self.forms))
        return model

    def trace(self, workspace: Workspace, interface: Interface) -> Trace:
        return workspace.call(self.framework, TraceModel(self, workspace.folder, interface.traced_example))

    def inspect(self, context: Context) -> Inspected:
        inspection = framework_module(context.framework, "convert.inspection").Inspection
        model: Inspected = inspection(self.user_model(context))
        return model

    def add_to_report(self, report: PortReport) -> None:
        report["source"]["weights"] = str(self.weights.origin or self.weights.path) if self.weights else None


@dataclass(frozen=True)
class DescribeModel(Task[Interface]):
    """Call the factory, and find by trial which axes of its model can change."""

    source: FactorySource
    dynamic: tuple[str, ...]

    def run(self, context: Context) -> Interface:
        model = self.source.user_model(context)
        check_repeatable(model.run, model.example)
        found = self.source.found_axes(context)
        free = chosen_axes(self.dynamic, found, model.example)
        taken = {place for places in free.values() for place in places}
        others = {name: places for name, places in found.items() if taken.isdisjoint(places)}
        sizes = model.parameter_sizes()
        return Interface(
            framework=context.framework,
            example=model.example,
            traced_example=model.example,
            axes=others | free,
            free=free,
            parameters=sum(sizes),
            tolerance=port_tolerance(sum(sizes), len(sizes)),
            onnx_exporter="tf",
            lost_outputs=model.lost_outputs,
            notes=model.notes,
        )


@dataclass(frozen=True)
class ListOps(Task[list[str]]):
    """List the ops that this framework can build. The capture takes all others apart."""

    forms: Path | None

    def run(self, context: Context) -> list[str]:
        ops: list[str] = framework_module(context.framework, "convert.generated_model").supported_ops(self.forms)
        return ops


@dataclass(frozen=True)
class CaptureGraph(Task[Conversion]):
    """Capture the model, and save its graph into the folder."""

    source: FactorySource
    supported: list[str]
    free: Axes
    cautious: bool
    folder: Path

    def run(self, context: Context) -> Conversion:
        model, found = self.source.user_model(context), self.source.found_axes(context)
        converter = framework_module(context.framework, "convert.to_graph")
        graph, conversion = converter.to_graph(model, self.supported, found, self.free, self.cautious)
        graph.save(self.folder)
        assert isinstance(conversion, Conversion)
        return conversion
