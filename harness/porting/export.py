"""Writing a model as Keras, TFLite, ONNX and torch files, and tracing a wrong one to its first wrong layer."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError, TwinbenchError, listed
from harness.graph.guards import Guard
from harness.graph.layer_names import SourceLayer
from harness.model.cases import CaseSet, Difficulty
from harness.model.hard_cases import fixed_size_guard, with_first_guards, with_hard_cases
from harness.model.inputs import Axes
from harness.model.layer_trace import comparable_calls, first_wrong_layer
from harness.model.source import Conversion, ModelSource
from harness.model.source_outputs import TraceModel
from harness.model.workspace import Workspace
from harness.porting.destination import Original, Written, WrittenFile
from harness.porting.export_tasks import (
    FormatReader,
    ListGuards,
    ListLayers,
    RunTraced,
    WriteFile,
    WriteSourceInFloat64,
    WriteTraced,
)
from harness.porting.formatting import format_python
from harness.porting.quantising.request import Quantising
from harness.porting.streams import GeneratedStream
from harness.porting.targets import LAYER_FILE, TORCH_SOURCE_FILE, Format, Target, whole_model
from harness.porting.tflite_tasks import AddShapeChecks, MakeLean
from harness.workers.messages import WorkerFailure
from harness.workers.task import Reply, Task
from harness.workloads.contract import CONVERTING, Trace
from harness.workloads.signatures import STREAM, WHOLE_MODEL, Tensors


@dataclass(frozen=True)
class Export:
    """The destination of a port that writes these formats."""

    formats: Sequence[Format]
    quantising: Quantising | None
    onnx_exporter: str | None
    stream: bool = False
    chunk: int | None = None
    into: None = None

    def file_names(self) -> list[str]:
        return [WHOLE_MODEL + each.suffix for each in self.formats]

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        writers = [each.writer(self.onnx_exporter or source.framework) for each in self.formats]
        for framework in dict.fromkeys([source.framework, *writers]):
            workspace.launcher.preload(framework, [CONVERTING])
        if any(each.framework is None for each in self.formats):
            workspace.launcher.preload(None)

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written:
        source, interface = original.source, original.interface
        stream_folder = workspace.folder / STREAM
        stream_folder.mkdir(exist_ok=True)
        chunks = source.make_stream(workspace, self.chunk, stream_folder) if self.stream else None
        conversion = source.convert(workspace, interface, cautious)
        cases = with_hard_cases(original.cases, source, interface, conversion, workspace)
        if source.takes_guards:
            cases = with_first_guards(cases, interface, conversion)
        stream = GeneratedStream.of(original, chunks, cases, stream_folder, workspace) if chunks else None
        try:
            return self._write(original, conversion, stream, cases, cases.guards, workspace)
        except TwinbenchError:
            if conversion.is_guess:  # an op may have a form for fixed sizes alone
                with contextlib.suppress(TwinbenchError):
                    return self.write(original, workspace, cautious=True)
            raise

    def _write(
        self,
        original: Original,
        conversion: Conversion,
        stream: GeneratedStream | None,
        cases: CaseSet,
        torch_guards: Sequence[Guard],
        workspace: Workspace,
    ) -> Written:
        """Write all files. Generated torch source gets only the guards that it needs itself, as each slows training."""
        source, interface = original.source, original.interface
        if cases.guards:
            source.set_guards(workspace, "tf", cases.guards, workspace.folder)
        if torch_guards and source.has_generated_torch_twin:
            source.set_guards(workspace, "torch", torch_guards, workspace.folder)
        onnx_exporter = self.onnx_exporter or interface.onnx_exporter
        notes = list(conversion.notes)
        exporter = _Exporter(original, cases, torch_guards, workspace, onnx_exporter, notes)
        files = []
        for each in self.formats:
            # Only a framework's own file gets the axes that were freed unasked: a converted one is faster without.
            files += exporter.write_format(
                each, conversion.free_in(each.framework) if each.framework else interface.free
            )
        inner_guards = []
        if any(file.holds_guards for file in files):
            inner_guards = workspace.call("tf", ListGuards(source, workspace.folder))
        elif not any(file.takes_own_guards for file in files):
            cases = dataclasses.replace(cases, guards=(), possible_guards=())
        if inner_guards:
            cases = dataclasses.replace(cases, refusable=set(Difficulty) - {Difficulty.ORDINARY})
        if stream:
            files += exporter.write_stream(stream, cases, [each for each in self.formats if each.framework is None])
        layer_file = workspace.folder / LAYER_FILE
        companions = [layer_file] if Format.KERAS in self.formats and layer_file.exists() else []
        if conversion.loops:
            notes.append(f"{conversion.loops} Python loop(s) stayed a loop.")
        unguarded = [file.path.name for file in files if not (file.holds_guards or file.takes_own_guards)]
        if cases.guards and unguarded:
            notes.append(f"torch has written {listed(unguarded)}, without guards.")
        if companions:
            notes.append(f"Import {LAYER_FILE} before you load model.keras.")
        if any(file.takes_own_guards for file in files):
            companions.append(workspace.folder / TORCH_SOURCE_FILE)
            notes.append(f"{TORCH_SOURCE_FILE} defines Model, which loads model.pt. It has only the guards it needs.")

        def with_guards(more: Sequence[Guard], for_torch: Sequence[Guard]) -> Written:
            in_torch = list(dict.fromkeys([*torch_guards, *for_torch]))
            return self._write(original, conversion, stream, cases.with_guards(more), in_torch, workspace)

        return Written(
            files=files,
            cases=cases,
            free=conversion.free,
            companions=companions,
            notes=notes,
            is_guess=conversion.is_guess,
            with_guards=with_guards,
            inner_guards=inner_guards,
            loops=conversion.loops,
            onnx_exporter=exporter.onnx_exporter if Format.ONNX in self.formats else None,
        )


@dataclass(frozen=True)
class _Exporter:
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
