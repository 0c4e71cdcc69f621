"""Where a port's model goes: into files (`export.py`), or into a hand-written model (`hand_written.py`)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.model.cases import CaseSet
from harness.model.inputs import Axes
from harness.model.source import Interface, ModelSource, UserData
from harness.model.weight_transfer import LayerMatch
from harness.model.workspace import Workspace
from harness.porting.targets import Target
from harness.workers.task import Context
from harness.workloads.signatures import Run


@dataclass(frozen=True)
class Original:
    """The model that is being ported, with what has been found out about it."""

    source: ModelSource
    interface: Interface
    cases: CaseSet
    data: UserData | None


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
    find_wrong_layer: Callable[[], str | None] | None = None
    quantise: Callable[[], Path] | None = None
    """Writes its quantised form, and returns where."""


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
    def quantisation(self) -> str | None: ...

    def file_names(self) -> list[str]:
        """Return the names that it is known to write before the model has been looked at."""

    def preload(self, source: ModelSource, workspace: Workspace) -> None:
        """Begin to import the frameworks that it will need."""

    def write(self, original: Original, workspace: Workspace, cautious: bool) -> Written: ...
