"""Inside workers: writing a source's model in each format, and opening such a file again."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from harness.frameworks import framework_module
from harness.graph.layer_names import NumberedLayers
from harness.model.source import ModelSource
from harness.porting.runtimes import RUNTIMES
from harness.porting.targets import TORCH_SOURCE_FILE, Format, Target
from harness.results.port_report import GuardRow
from harness.workers.task import Context, Task
from harness.workloads.contract import LayerCall, Trace
from harness.workloads.signatures import Run, Tensors


class Exporter(Protocol):
    """The module `convert.export` of each framework. `model` is what a source has loaded in that framework."""

    def write(self, model: Any, target: Target, path: Path) -> None: ...

    def write_traced(self, model: Any, file_format: Format, inputs: Tensors, path: Path) -> Trace:
        """Write a file for these inputs with an output for each layer, and return `tap_outputs`' trace of names."""


def tap_outputs(trace: Trace) -> tuple[dict[str, Any], Trace]:
    """Return a trace's tensors by the names of a file's outputs, and the trace with those names in their places."""
    tensors, named = {}, []
    for number, call in enumerate(trace):
        name = f"tap_{number}"
        if call.inputs is None:
            tensors[name] = call.outputs
            named.append(LayerCall(call.layer, outputs=name))
        else:
            tensors[name] = call.inputs
            named.append(LayerCall(call.layer, inputs=name))
    return tensors, named


@dataclass(frozen=True)
class _ExportTask:
    source: ModelSource
    folder: Path

    def _exporter_and_model(self, context: Context) -> tuple[Exporter, Any]:
        return framework_module(context.framework, "convert.export"), self.source.load(context, self.folder)


@dataclass(frozen=True)
class WriteFile(_ExportTask, Task[float]):
    """Write one file, and reply with the seconds that this took."""

    target: Target
    path: Path

    def run(self, context: Context) -> float:
        exporter, model = self._exporter_and_model(context)
        started = time.perf_counter()
        exporter.write(model, self.target, self.path)
        return time.perf_counter() - started


@dataclass(frozen=True)
class ListGuards(_ExportTask, Task[list[GuardRow]]):
    """List the guards that a generated twin has on values that it computes."""

    def run(self, context: Context) -> list[GuardRow]:
        _, model = self._exporter_and_model(context)
        return list(model.inner_guards)


@dataclass(frozen=True)
class ListLayers(_ExportTask, Task[NumberedLayers]):
    """List the layers of the Keras model by the numbers that a converted TFLite file has in its names."""

    def run(self, context: Context) -> NumberedLayers:
        _, model = self._exporter_and_model(context)
        layers: NumberedLayers = model.numbered_layers()
        return layers


@dataclass(frozen=True)
class WriteSourceInFloat64(_ExportTask, Task[None]):
    path: Path

    def run(self, context: Context) -> None:
        _, model = self._exporter_and_model(context)
        write = framework_module(context.framework, "convert.generated_model").write_source_in_float64
        write(self.folder, model.factory.name, self.path)


@dataclass(frozen=True)
class WriteTraced(_ExportTask, Task[Trace]):
    format: Format
    inputs: Tensors
    path: Path

    def run(self, context: Context) -> Trace:
        exporter, model = self._exporter_and_model(context)
        return exporter.write_traced(model, self.format, self.inputs, self.path)


@dataclass(frozen=True)
class RunTraced(Task[Trace]):
    """Run a file of `WriteTraced`, whose reply is `output_names`."""

    format: Format
    path: Path
    inputs: Tensors
    output_names: Trace

    def run(self, context: Context) -> Trace:
        found = RUNTIMES[self.format](self.path)(self.inputs)
        return [LayerCall(layer, found.get(inputs), found.get(outputs)) for layer, inputs, outputs in self.output_names]


@dataclass(frozen=True)
class FormatReader:
    """Opens a file in the runtime of its format."""

    source: ModelSource
    folder: Path
    target: Target

    @property
    def framework(self) -> str | None:
        return self.target.format.framework

    def open(self, context: Context, path: Path) -> Run:
        if self.target.format is Format.KERAS:
            run: Run = framework_module("tf", "convert.keras_file").open_alone(path, self.target.signature.outputs)
            return run
        if self.target.format is Format.TORCH and path.with_name(TORCH_SOURCE_FILE).exists():
            run = framework_module("torch", "convert.generated_model").open_alone(path, self.target.signature.outputs)
            return run
        if self.target.format is Format.TORCH:  # a state dict needs the model's code
            model = self.source.load(context, self.folder)
            model.load_weights(path)
            return model.run
        return RUNTIMES[self.target.format](path)
