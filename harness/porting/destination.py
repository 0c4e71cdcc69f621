"""Where a port's model goes: into files (`export.py`), or into a hand-written model (`hand_written.py`)."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.errors import TwinbenchError
from harness.graph.guards import Guard
from harness.graph.layer_names import SourceLayer
from harness.model.cases import CaseSet
from harness.model.hard_cases import with_hard_cases
from harness.model.inputs import Axes
from harness.model.rounding import Rounding
from harness.model.source import Conversion, Interface, ModelSource, UserData
from harness.model.weight_transfer import LayerMatch
from harness.model.workspace import Workspace
from harness.porting.quantising.request import Quantising
from harness.porting.targets import Target
from harness.results.port_report import GuardRow
from harness.workers.task import Context
from harness.workloads.signatures import Run


@dataclass(frozen=True)
class Original:
    """The model that is being ported, with what has been found out about it."""

    source: ModelSource
    interface: Interface
    cases: CaseSet
    data: UserData | None

    @functools.cached_property
    def rounding(self) -> Rounding:
        return Rounding(self.source, self.interface)


class Reader(Protocol):
    """How a file is opened, as its user would open it. It travels to a fresh worker."""

    @property
    def framework(self) -> str | None: ...

    def open(self, context: Context, path: Path) -> Run: ...


@dataclass(frozen=True)
class WrittenFile:
    """A file in the workspace that has yet to be verified."""

    path: Path
    target: Target
    reader: Reader
    free: Axes
    convert_s: float | None = None
    find_wrong_layer: Callable[[str], str | None] | None = None
    """Takes the title of a case that has failed."""
    layers: Sequence[SourceLayer] = ()
    """Those that the ops of a TFLite file are named after."""
    original: Original | None = None
    """What it is held to, if it takes other cases than the whole model does."""
    add_shape_checks: Callable[[], None] | None = None
    """Changes the file so that it refuses other sizes of its fixed axes."""
    compute_in_float64: Callable[[], None] | None = None
    """Changes the file of a model with a loop so that its own rounding, which the loop amplifies, is gone."""
    holds_guards: bool = False
    takes_own_guards: bool = False
    """Whether it is judged as a file without guards, but can get those that keep out its own failures."""
    is_delivered: bool = True
    """False for a file of the user's, which is only verified."""
    advice: str = ""
    """What to do if it is wrong."""
    tried_axes: Collection[str] = ()
    """Axes that it need not take at other sizes, but along which any answer that it gives must be right."""

    def own(self, cases: CaseSet) -> CaseSet:
        """Return the cases that this file is held to."""
        cases = self.original.cases if self.original else cases.within([*self.free, *self.tried_axes])
        return cases if self.holds_guards else cases.for_a_file_without_guards(self.tried_axes)


@dataclass(frozen=True)
class Written:
    """What came of one attempt to write all files."""

    files: Sequence[WrittenFile]
    cases: CaseSet
    """What they must be verified on."""
    free: Axes = field(default_factory=dict)
    companions: Sequence[Path] = ()
    """Files that the others need, such as the source of custom layers."""
    notes: Sequence[str] = ()
    is_guess: bool = False
    """Whether a cautious attempt would write other files."""
    with_guards: Callable[[Sequence[Guard], Sequence[Guard]], "Written"] | None = None
    """Writes the files again, with these guards besides. The second are for a file that `takes_own_guards`."""
    inner_guards: Sequence[GuardRow] = ()
    """Those on values that the model computes. `cases` has those on its inputs."""
    loops: int = 0
    onnx_exporter: str | None = None
    matches: Sequence[LayerMatch] = ()
    problem: str | None = None
    """Why there are no files."""
    first_wrong_layer: str | None = None


class Destination(Protocol):
    @property
    def into(self) -> str | None:
        """The hand-written model that is filled, if one is."""

    @property
    def quantising(self) -> Quantising | None: ...

    def file_names(self) -> list[str]:
        """Return the names that it is known to write before the model has been looked at."""

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        """Begin to import the frameworks that it will need."""

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written: ...


def cases_for_another_model(original: Original, axes: Axes, workspace: Workspace) -> CaseSet:
    """Return all cases for a model that we have not generated. The source's graph, if it has one, guides the sizes."""
    source, interface = original.source, original.interface
    conversion = Conversion(axes)
    if axes:
        with contextlib.suppress(TwinbenchError):  # a model is often written by hand because it cannot be captured
            conversion = source.convert(workspace, dataclasses.replace(interface, free=axes), cautious=False)
    return with_hard_cases(original.cases, source, interface, dataclasses.replace(conversion, free=axes), workspace)
