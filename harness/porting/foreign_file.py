"""`port --check`: putting a TFLite or ONNX file from any converter through the verification."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.errors import InputError, TwinbenchError, listed
from harness.files import PathLike
from harness.model.axis_orders import MOVES, NO_MOVE, Adapter, AxisMove, OutputLayout, moved, moved_inputs
from harness.model.cases import Case
from harness.model.inputs import FIRST_RANDOM, Axes, attempt
from harness.model.layer_trace import layer_error
from harness.model.source import ModelSource
from harness.model.workspace import Workspace
from harness.porting.destination import Original, Written, WrittenFile, cases_for_another_model
from harness.porting.runtimes import RUNTIMES, Opened
from harness.porting.targets import Format, Target, whole_model
from harness.workers.task import Context, Task
from harness.workers.tracebacks import first_line
from harness.workloads.signatures import Run, Tensors, TensorSpec

_MOST_ORDERS = 120


@dataclass(frozen=True)
class ForeignFile:
    """The destination of a port that only verifies this file."""

    path: Path
    format: Format
    dynamic: Sequence[str]
    """The axes that the user wants to be free, besides those that the file says are."""
    into: None = None
    quantising: None = None

    @classmethod
    def named(cls, path: PathLike, dynamic: Sequence[str]) -> "ForeignFile":
        path = Path(path)
        file_format = next((each for each in RUNTIMES if each.suffix == path.suffix.lower()), None)
        if file_format is None:
            raise InputError(f"--check takes a .tflite or an .onnx file, not {path}.")
        if not path.is_file():
            raise InputError(f"No such file: {path}. Pass --check the converted file itself.")
        return cls(path, file_format, dynamic)

    def file_names(self) -> list[str]:
        return []

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        workspace.launcher.preload(source.framework)
        workspace.launcher.preload(None)

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written:
        interface, cases = original.interface, original.cases
        probe = cases.cases.get(FIRST_RANDOM, cases.example)
        outputs = {name: x for name, x in probe.outputs.items() if name not in interface.extra_outputs}
        workspace.progress(f"Matching the inputs and outputs of {self.path.name}", None)
        reader = workspace.launcher.call(None, MatchFile(self, dataclasses.replace(probe, outputs=outputs)))
        if dropped := outputs.keys() - reader.adapter.outputs.keys():
            return Written([], cases, problem=f"{self.path} has no output for the source's {listed(sorted(dropped))}.")
        asked = {axis: interface.free[axis] for axis in self.dynamic}
        free = reader.declared_free(interface.axes, list(interface.example)) | asked
        target = Target(whole_model(probe.inputs, list(outputs), free), self.format)
        file = WrittenFile(self.path, target, reader, free, is_delivered=False)
        cases = cases_for_another_model(original, free, workspace)
        return Written([file], cases, free, notes=reader.notes(list(interface.example)))


@dataclass(frozen=True)
class ForeignReader:
    """Opens the file so that it is called like the source."""

    format: Format
    inputs: dict[str, TensorSpec]
    """The file's, in the order of the source's."""
    outputs: list[str]
    """The file's, in the order of the adapter's."""
    adapter: Adapter
    framework: None = None

    def open(self, context: Context, path: Path) -> Run:
        file = RUNTIMES[self.format](path)

        def run(inputs: Tensors) -> Tensors:
            found = file(inputs)
            return {name: found[name] for name in self.outputs}

        return self.adapter.around(run, _types(self.inputs))

    def declared_free(self, axes: Axes, names: list[str]) -> Axes:
        """Return those of the source's axes that the file says can have any size."""
        free_places = set()
        for name, spec, (start, end) in zip(names, self.inputs.values(), self.adapter.moves, strict=True):
            is_free = np.empty([2 if size is None else 1 for size in spec.shape])
            free_places |= {(name, axis) for axis, size in enumerate(moved(is_free, (end, start)).shape) if size == 2}
        return {axis: places for axis, places in axes.items() if free_places.issuperset(places)}

    def notes(self, names: list[str]) -> list[str]:
        pairs = [*zip(names, self.inputs, strict=True), *zip(self.adapter.outputs, self.outputs, strict=True)]
        renamed = [f"{ours} is {theirs}" for ours, theirs in pairs if ours != theirs]
        notes = [f"In the file, {listed(renamed)}."] if renamed else []
        if any(move != NO_MOVE for move in self.adapter.moves):
            notes.append("The file takes its inputs with the axes in another order.")
        return notes


@dataclass(frozen=True)
class MatchFile(Task[ForeignReader]):
    """Find the order and the layout of inputs and outputs in which the file comes closest to the source."""

    file: ForeignFile
    probe: Case

    def run(self, context: Context) -> ForeignReader:
        try:
            opened = RUNTIMES[self.file.format](self.file.path)
        except TwinbenchError:
            raise
        except Exception as error:  # each runtime has its own kinds
            raise InputError(
                f"{self.file.path} does not open in its runtime ({first_line(error)}). It may be damaged, or need ops "
                "that are not built in."
            ) from None
        matches = [self._match(opened, inputs, moves) for inputs, moves in self._ways(opened.inputs)]
        if not any(matches):
            wanted = listed(f"{name} {x.shape} {x.dtype}" for name, x in self.probe.inputs.items())
            taken = listed(f"{name} {spec.shape} {spec.dtype}" for name, spec in opened.inputs.items())
            raise InputError(
                f"{self.file.path} does not run on the source's example, {wanted}. It takes {taken}. Give the source "
                "an example of that shape; and a file with Flex ops or quantised inputs cannot be checked."
            )
        return min((match for match in matches if match), key=lambda match: match[0])[1]

    def _ways(self, specs: dict[str, TensorSpec]) -> Iterator[tuple[dict[str, TensorSpec], list[AxisMove]]]:
        """Yield each order of the file's inputs, and each layout, that the source's inputs fit."""
        given = self.probe.inputs
        if len(specs) != len(given):
            return
        orders = [tuple(given)] if specs.keys() == given.keys() else itertools.permutations(specs)
        for order, move in itertools.product(itertools.islice(orders, _MOST_ORDERS), MOVES):
            moves = [move if x.ndim > 2 else NO_MOVE for x in given.values()]
            if all(
                _fits(moved(x, how), specs[name]) for x, how, name in zip(given.values(), moves, order, strict=True)
            ):
                yield {name: specs[name] for name in order}, moves

    def _match(
        self, file: Opened, inputs: dict[str, TensorSpec], moves: list[AxisMove]
    ) -> tuple[float, ForeignReader] | None:
        """Pair each of the source's outputs with the file's of its name, or the nearest. Give the worst error."""
        found = attempt(file, moved_inputs(self.probe.inputs, moves, _types(inputs)))
        if found is None:
            return None
        choices = []
        for (ours, expected), (theirs, output) in itertools.product(self.probe.outputs.items(), found.items()):
            if ours == theirs or not found.keys() >= self.probe.outputs.keys():
                layout = OutputLayout.closest(output, expected)
                choices.append((layer_error(layout.apply(output), expected), ours, theirs, layout))
        layouts: dict[str, OutputLayout] = {}
        partners: list[str] = []
        worst = -math.inf
        for error, ours, theirs, layout in sorted(choices, key=lambda choice: choice[0]):
            if ours not in layouts and theirs not in partners:
                layouts[ours] = layout
                partners.append(theirs)
                worst = max(worst, error)
        return worst, ForeignReader(self.file.format, inputs, partners, Adapter(moves, layouts))


def _fits(x: np.ndarray, spec: TensorSpec) -> bool:
    has_shape = len(spec.shape) == x.ndim and all(
        size in (None, own) for size, own in zip(spec.shape, x.shape, strict=True)
    )
    return has_shape and (x.dtype.kind != "f" or np.dtype(spec.dtype).kind == "f")


def _types(specs: dict[str, TensorSpec]) -> Tensors:
    return {name: np.empty(0, spec.dtype) for name, spec in specs.items()}
