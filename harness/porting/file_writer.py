"""Writing the files of one attempt at a port, and tracing a wrong one to its first wrong layer."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, TwinbenchError
from harness.graph.guards import Guard
from harness.graph.layer_names import SourceLayer
from harness.model.cases import CaseSet
from harness.model.hard_cases import fixed_size_guard
from harness.model.inputs import Axes
from harness.model.layer_trace import comparable_calls, first_wrong_layer
from harness.model.source import ModelSource
from harness.model.source_outputs import TraceModel
from harness.model.workspace import Workspace
from harness.porting.destination import Original, WrittenFile
from harness.porting.export_tasks import (
    FormatReader,
    ListLayers,
    RunTraced,
    WriteFile,
    WriteSourceInFloat64,
    WriteTraced,
)
from harness.porting.formatting import format_python
from harness.porting.streams import GeneratedStream
from harness.porting.targets import TORCH_SOURCE_FILE, Format, Target, whole_model
from harness.porting.tflite_tasks import AddShapeChecks, MakeLean
from harness.workers.messages import WorkerFailure
from harness.workers.task import Reply, Task
from harness.workloads.contract import Trace
from harness.workloads.signatures import WHOLE_MODEL, Tensors


@dataclass(frozen=True)
class FileWriter:
    original: Original
    cases: CaseSet
    torch_guards: Sequence[Guard]
    workspace: Workspace
    onnx_exporter: str
    notes: list[str]
    """Those of the port, to which a later change of a file adds."""

    def write_format(self, file_format: Format, free: Axes) -> list[WrittenFile]:
        """Write the whole model and, in a converted format, each extra signature."""
        interface = self.original.interface
        signatures = [whole_model(interface.example, self._output_names(), free)]
        if file_format.framework is None:
            signatures += interface.signatures
        # All files of a format come from one model, so one search serves them all.
        find_wrong_layer = functools.cache(functools.partial(self._first_wrong_layer, file_format))
        holds_guards = self.original.source.takes_guards and file_format.writer(self.onnx_exporter) == "tf"
        files = []
        for target in (Target(signature, file_format) for signature in signatures):
            path = self.workspace.folder / target.name
            seconds = self._write_file(target, path)
            check_shapes: Callable[[], None] | None = None
            if file_format is Format.TFLITE:
                check_shapes = self._shape_checks(path)
            elif self._is_source(target):
                check_shapes = functools.partial(self._write_source_with_shape_checks, target, path, free)
            can_widen = self._is_source(target) and self.cases.has_loop
            file = WrittenFile(
                path=path,
                target=target,
                reader=FormatReader(*self._model, target),
                free=free,
                convert_s=seconds,
                find_wrong_layer=find_wrong_layer,
                layers=self._make_lean(target, path, self.workspace.folder),
                add_shape_checks=check_shapes,
                compute_in_float64=functools.partial(self._write_source_in_float64, path) if can_widen else None,
                holds_guards=holds_guards,
                takes_own_guards=self._is_source(target),
            )
            files.append(file)
        return files

    def write_stream(self, stream: GeneratedStream, cases: CaseSet, formats: Sequence[Format]) -> list[WrittenFile]:
        """Only TensorFlow has the stream's model, so it writes ONNX too."""
        original = stream.with_guards(cases, self.workspace)
        files = []
        for target in (Target(stream.signature, each) for each in formats):
            path = self.workspace.folder / target.name
            seconds = self._write(target, "tf", WriteFile(original.source, stream.folder, target, path))
            file = WrittenFile(
                path=path,
                target=target,
                reader=FormatReader(*self._model, target),
                free={},
                convert_s=seconds,
                layers=self._make_lean(target, path, stream.folder),
                original=original,
                add_shape_checks=self._shape_checks(path) if target.format is Format.TFLITE else None,
                holds_guards=True,
                advice="If the model depends on the number of its frames, it has no stream. Leave out --stream.",
            )
            files.append(file)
        return files

    def _make_lean(self, target: Target, path: Path, folder: Path) -> list[SourceLayer]:
        """Run our passes on a TFLite file, and return the layers that its ops are now named after."""
        if target.format is not Format.TFLITE:
            return []
        numbered = self.workspace.call("tf", ListLayers(self.original.source, folder))
        self._write(target, None, MakeLean(path, numbered))
        return numbered.layers

    def _shape_checks(self, path: Path) -> Callable[[], None]:
        return functools.partial(self.workspace.launcher.call, None, AddShapeChecks(path))

    def _is_source(self, target: Target) -> bool:
        return target.format is Format.TORCH and self.original.source.has_generated_torch_twin

    def _write_file(self, target: Target, path: Path) -> float:
        seconds = self._write(target, target.format.writer(self.onnx_exporter), WriteFile(*self._model, target, path))
        if self._is_source(target):
            format_python(path.with_name(TORCH_SOURCE_FILE))
        return seconds

    def _write_source_with_shape_checks(self, target: Target, path: Path, free: Axes) -> None:
        interface = self.original.interface
        checks = [
            fixed_size_guard(interface.example, places) for axis, places in interface.axes.items() if axis not in free
        ]
        guards = list(dict.fromkeys([*self.torch_guards, *checks]))
        self.original.source.set_guards(self.workspace, "torch", guards, self.workspace.folder)
        self._write_file(target, path)

    def _write_source_in_float64(self, path: Path) -> None:
        source_file = path.with_name(TORCH_SOURCE_FILE)
        self.workspace.call("torch", WriteSourceInFloat64(*self._model, source_file))
        format_python(source_file)
        self.notes.append(
            f"{TORCH_SOURCE_FILE} computes in float64, since the loop amplified torch's float32 rounding past the "
            "limit. It takes and gives float32."
        )

    @property
    def _model(self) -> tuple[ModelSource, Path]:
        return self.original.source, self.workspace.folder

    def _output_names(self) -> list[str]:
        """Return the source's outputs, less those that only an extra signature gives."""
        extra = self.original.interface.extra_outputs
        return [name for name in self.original.cases.example.outputs if name not in extra]

    def _write(self, target: Target, framework: str | None, task: Task[Reply]) -> Reply:
        self.workspace.progress(f"Writing {target.name}", None)
        try:
            return self.workspace.call(framework, task) if framework else self.workspace.launcher.call(None, task)
        except InputError:
            raise
        except WorkerFailure as failure:
            raise TwinbenchError(f"Writing {target.name} failed, so no file was written. {failure}") from None

    def _first_wrong_layer(self, file_format: Format, title: str) -> str | None:
        interface = self.original.interface
        if self.cases.cases[title].is_hard:
            interface = dataclasses.replace(interface, traced_example=self.cases.cases[title].inputs)
        self.workspace.progress(f"Looking for the first wrong layer of the {file_format} file", None)
        try:
            found = self._trace_file(file_format, interface.traced_example)
            expected = self.original.source.trace(self.workspace, interface)
        except WorkerFailure:
            return None
        return first_wrong_layer(comparable_calls(found, expected), expected, self.original.cases.tolerance)

    def _trace_file(self, file_format: Format, inputs: Tensors) -> Trace:
        launcher = self.workspace.launcher
        if file_format.framework:
            file = self.workspace.folder / (WHOLE_MODEL + file_format.suffix)
            return launcher.call(file_format.framework, TraceModel(*self._model, inputs, file))
        # A converted file hides its layers, so the model is converted again with an output for each.
        path = self.workspace.folder / f"traced{file_format.suffix}"
        task = WriteTraced(*self._model, file_format, inputs, path)
        output_names = self.workspace.call(file_format.writer(self.onnx_exporter), task)
        return launcher.call(None, RunTraced(file_format, path, inputs, output_names))
