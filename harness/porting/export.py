"""Writing a model as Keras, TFLite, ONNX and torch files, with the guards that they turn out to need."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import TwinbenchError, listed
from harness.graph.guards import Guard
from harness.model.cases import CaseSet, Difficulty
from harness.model.hard_cases import with_first_guards, with_hard_cases
from harness.model.source import Conversion, ModelSource
from harness.model.workspace import Workspace
from harness.porting.destination import Original, Written
from harness.porting.export_tasks import (
    ListGuards,
)
from harness.porting.file_writer import FileWriter
from harness.porting.quantising.request import Quantising
from harness.porting.streams import GeneratedStream
from harness.porting.targets import LAYER_FILE, TORCH_SOURCE_FILE, Format
from harness.workloads.contract import CONVERTING
from harness.workloads.signatures import STREAM, WHOLE_MODEL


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
        writer = FileWriter(original, cases, torch_guards, workspace, onnx_exporter, notes)
        files = []
        for each in self.formats:
            # Only a framework's own file gets the axes that were freed unasked: a converted one is faster without.
            files += writer.write_format(each, conversion.free_in(each.framework) if each.framework else interface.free)
        inner_guards = []
        if any(file.holds_guards for file in files):
            inner_guards = workspace.call("tf", ListGuards(source, workspace.folder))
        elif not any(file.takes_own_guards for file in files):
            cases = dataclasses.replace(cases, guards=(), possible_guards=())
        if inner_guards:
            cases = dataclasses.replace(cases, refusable=set(Difficulty) - {Difficulty.ORDINARY})
        if stream:
            files += writer.write_stream(stream, cases, [each for each in self.formats if each.framework is None])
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
            onnx_exporter=onnx_exporter if Format.ONNX in self.formats else None,
        )
