"""A user's own model as a source. Its twin in the other framework is generated from its captured graph."""

import dataclasses
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from harness.data.file_source import Source
from harness.errors import InputError
from harness.files import PathLike
from harness.frameworks import FRAMEWORKS, framework_module, other_framework
from harness.graph.guards import Guard
from harness.graph.ir import KERAS_GRAPH, TORCH_GRAPH, Graph
from harness.graph.streaming.signature import ChunkSignature
from harness.model.alignment import Alignment
from harness.model.axes import find_axes, shrunk
from harness.model.factory import Factory
from harness.model.factory_tasks import (
    CaptureGraph,
    CaptureStream,
    DescribeModel,
    ForgetTwin,
    ListOps,
    MeasureLoss,
    TraceOriginal,
)
from harness.model.generated_job import job_of_a_bare_model, job_without_a_twin, whole_job
from harness.model.generated_workload import CAVEATS, GeneratedWorkload
from harness.model.inputs import Axes
from harness.model.job_data import ReadJobData
from harness.model.job_reading import ReadJob, returned_by
from harness.model.layer_matching import Inspected
from harness.model.objective import Objective
from harness.model.own_job import job_options
from harness.model.source import Answered, Conversion, Interface, JobRequest, Model, ModelSource, UserData, UserModel
from harness.model.thrift import SHORT_LENGTH
from harness.model.user_data import read_arrays
from harness.model.workspace import Workspace
from harness.results.port_report import PortReport
from harness.workers.task import Context
from harness.workloads.contract import CONVERTING, Served, Trace
from harness.workloads.description import TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.reference import Reference
from harness.workloads.settings import Settings, settings_of_a_given_model
from harness.workloads.signatures import Run, Tensors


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
    objective: Objective | None = None
    """With this, its model is the user's together with their loss."""
    alignment: Alignment | None = None
    """With this, its model has another's weights and settings."""
    channels_last: bool = False
    """With this, its model takes images with their channels last."""

    def __str__(self) -> str:
        return str(self.factory)

    @property
    def family(self) -> str:
        return TrainableWorkload.family

    def job(self, request: JobRequest, workspace: Workspace) -> tuple[Job, Reference | None]:
        for framework in FRAMEWORKS:
            workspace.launcher.preload(framework, [CONVERTING])
        workspace.progress("Reading the job", None)
        has_twin = workspace.is_installed(other_framework(self.framework))
        reading = workspace.call(
            self.framework, ReadJob(self.factory, job_options(request), workspace.folder, has_twin)
        )
        if reading is None:
            return job_of_a_bare_model(self, self.factory, request, workspace)
        with_loss = dataclasses.replace(self, objective=reading.objective)
        return (whole_job if has_twin else job_without_a_twin)(with_loss, self.factory, reading, request, workspace)

    @property
    def twin_caveat(self) -> str:
        return CAVEATS[self.framework]

    def described(self) -> dict[str, Any]:
        return {"name": GeneratedWorkload.name, "factory": str(self.factory)}

    def serving_settings(self, chosen: Mapping[str, Any]) -> Settings:
        return settings_of_a_given_model(chosen)

    def served(self, context: Context, folder: Path) -> Served:
        if context.framework != self.framework:
            return super().served(context, folder)
        started = time.perf_counter()
        returned_by(self.factory, context)
        factory_s = time.perf_counter() - started
        model = self.user_model(context)
        return dataclasses.replace(model.served(), factory_s=0.0 if model.parts.data is None else factory_s)

    @property
    def framework(self) -> str:
        return self.own_framework

    @property
    def default_formats(self) -> Sequence[str]:
        return ("keras", "tflite") if self.framework == "torch" else ("tflite", "torch")

    @property
    def files(self) -> list[Path]:
        return [*self.factory.files, self.weights.path] if self.weights else self.factory.files

    def read_data(self, data: Source | None, quantising: bool) -> UserData | None:
        return read_arrays(data) if data else None

    def own_data(self, workspace: Workspace, interface: Interface) -> UserData | None:
        task = ReadJobData(self.factory, interface, self.channels_last, workspace.folder)
        return workspace.call(self.framework, task)

    def quality(self, workspace: Workspace, answers: Sequence[Answered]) -> tuple[str, float] | None:
        return workspace.call(self.framework, MeasureLoss(self, answers))

    def describe(self, workspace: Workspace, dynamic: Sequence[str]) -> Interface:
        return workspace.call(self.framework, DescribeModel(self, tuple(dynamic)))

    def convert(self, workspace: Workspace, interface: Interface, cautious: bool) -> Conversion:
        workspace.progress(f"Capturing the {'torch' if self.framework == 'torch' else 'Keras'} model", None)
        self._forget_twins(workspace, workspace.folder)
        supported = workspace.call("tf", ListOps(self.forms))
        return workspace.call(self.framework, CaptureGraph(self, supported, interface.free, cautious, workspace.folder))

    def make_stream(self, workspace: Workspace, chunk: int | None, folder: Path) -> ChunkSignature:
        workspace.progress("Capturing the stream", None)
        self._forget_twins(workspace, folder)
        supported = workspace.call("tf", ListOps(self.forms))
        return workspace.call(self.framework, CaptureStream(self, supported, chunk, folder))

    @property
    def takes_guards(self) -> bool:
        return True

    @property
    def has_generated_torch_twin(self) -> bool:
        return self.framework == "tf"

    def set_guards(self, workspace: Workspace, framework: str, guards: Sequence[Guard], folder: Path) -> None:
        name = TORCH_GRAPH if framework == "torch" else KERAS_GRAPH
        dataclasses.replace(Graph.load(folder, name), guards=list(guards)).save(folder, name)
        self._forget_twins(workspace, folder)

    def _forget_twins(self, workspace: Workspace, folder: Path) -> None:
        for framework in workspace.started:
            workspace.call(framework, ForgetTwin(self, folder))

    def user_model(self, context: Context) -> UserModel:
        """Return what the factory makes, with its weights loaded. A worker calls the factory only once."""
        model: UserModel = context.keep(self, functools.partial(self._load_user_model, context))
        return model

    def _load_user_model(self, context: Context) -> Any:
        returned = returned_by(self.factory, context)
        if self.objective:
            load = framework_module(context.framework, "convert.user_job").load_objective
            return load(self.factory, self.objective, returned)
        load = framework_module(context.framework, "convert.user_model").load_user_model
        model = load(self.factory, self.weights, returned)
        if self.channels_last:
            model.take_channels_last()
        if self.alignment:
            self.alignment.apply(framework_module(context.framework, "convert.inspection").Inspection(model))
        return model

    def quick_example(self, context: Context) -> Tensors:
        """Return the example, with its long axes cut if it is slow to run."""
        model = self.user_model(context)
        if not model.is_slow:
            return model.example
        return context.keep((self, "short"), lambda: shrunk(model.run, model.example, SHORT_LENGTH))

    def found_axes(self, context: Context) -> Axes:
        model, example = self.user_model(context), self.quick_example(context)
        return context.keep((self, "axes"), lambda: find_axes(model.run, example, model.declared_free()))

    def original(self, context: Context) -> Run:
        return self.user_model(context).run

    def rounding_otherwise(self, context: Context, seed: int) -> Run:
        return self.user_model(context).rounding_otherwise(seed)

    def load(self, context: Context, folder: Path) -> Model:
        if context.framework == self.framework == "torch":
            return cast(Model, self.user_model(context))
        # A Keras model is converted through its twin too, which has guards, and only ops that TFLite has built in.
        load = framework_module(context.framework, "convert.generated_model").GeneratedModel.load
        model: Model = context.keep((self, "twin", folder), lambda: load(folder, self.factory, self.forms))
        return model

    def trace(self, workspace: Workspace, interface: Interface) -> Trace:
        return workspace.call(self.framework, TraceOriginal(self, interface.traced_example))

    def inspect(self, context: Context) -> Inspected:
        inspection = framework_module(context.framework, "convert.inspection").Inspection
        program = self.user_model(context)
        if self.objective:  # the same model, without its loss
            load = framework_module(context.framework, "convert.user_model").load_user_model
            program = load(self.factory, None, program.parts)
        model: Inspected = inspection(program)
        return model

    def add_to_report(self, report: PortReport) -> None:
        report["source"]["weights"] = str(self.weights.origin or self.weights.path) if self.weights else None
