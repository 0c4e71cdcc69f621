"""Inside workers: describing, tracing and capturing the model of a user's factory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from harness.frameworks import framework_module
from harness.graph.streaming.signature import ChunkSignature
from harness.model.axes import chosen_axes, find_thrift
from harness.model.inputs import Axes
from harness.model.source import Answered, Conversion, Interface
from harness.model.source_outputs import check_repeatable
from harness.model.stream_capture import save_stream
from harness.numerics import port_tolerance
from harness.workers.task import Context, Task
from harness.workloads.contract import Trace
from harness.workloads.signatures import Tensors

if TYPE_CHECKING:
    from harness.model.factory_source import FactorySource


@dataclass(frozen=True)
class DescribeModel(Task[Interface]):
    """Call the factory, and find by trial which axes of its model can change."""

    source: "FactorySource"
    dynamic: tuple[str, ...]

    def run(self, context: Context) -> Interface:
        model = self.source.user_model(context)
        quick = self.source.quick_example(context)
        check_repeatable(model.run, quick)
        found = self.source.found_axes(context)
        free = chosen_axes(self.dynamic, found, model.example)
        if not self.source.factory.has_own_example:
            open_places = set(model.declared_free()).difference(*free.values())
            free |= {name: places for name, places in found.items() if open_places.intersection(places)}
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
            thrift=find_thrift(model.run, model.example, quick, found),
        )


@dataclass(frozen=True)
class TraceOriginal(Task[Trace]):
    source: "FactorySource"
    inputs: Tensors

    def run(self, context: Context) -> Trace:
        return self.source.user_model(context).trace(self.inputs)


@dataclass(frozen=True)
class MeasureLoss(Task[tuple[str, float] | None]):
    """Take the job's own loss of a file's answers, if it has a loss and they have targets."""

    source: "FactorySource"
    answers: Sequence[Answered]

    def run(self, context: Context) -> tuple[str, float] | None:
        model, jobs = self.source.user_model(context), framework_module(context.framework, "convert.user_job")
        if self.answers[0].targets is None or (name := jobs.loss_name(model.parts)) is None:
            return None
        with self.source.factory.blamed("Taking its loss"):
            losses = jobs.losses_of(model, self.answers)
        return f"loss ({name})", sum(losses) / len(losses)


@dataclass(frozen=True)
class ForgetTwin(Task[None]):
    """Drop the twin that a worker holds, because its graph in this folder has changed."""

    source: "FactorySource"
    folder: Path

    def run(self, context: Context) -> None:
        context.forget((self.source, "twin", self.folder))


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

    source: "FactorySource"
    supported: list[str]
    free: Axes
    cautious: bool
    folder: Path

    def run(self, context: Context) -> Conversion:
        model, found = self.source.user_model(context), self.source.found_axes(context)
        converter = framework_module(context.framework, "convert.to_graph")
        conversion: Conversion = converter.save_graph(
            model, self.supported, found, self.free, self.cautious, self.folder
        )
        return conversion


@dataclass(frozen=True)
class CaptureStream(Task[ChunkSignature]):
    source: "FactorySource"
    supported: list[str]
    chunk: int | None
    folder: Path

    def run(self, context: Context) -> ChunkSignature:
        converter = framework_module(context.framework, "convert.to_graph")
        tracer = converter.tracer_of(self.source.user_model(context), self.supported)
        return save_stream(tracer, self.source.found_axes(context), self.chunk, self.folder)
