"""The one protocol through which every model enters twinbench, whether it is one of ours or the user's.

A source says what its model takes and gives, and how a worker loads it in either framework. After that, no code asks
where it came from. `builtin_source.py` and `factory_source.py` implement it.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from harness.data.file_source import Source
from harness.data.scaling import Scaling
from harness.data.windows import Batch
from harness.graph.guards import Assumption, Guard
from harness.graph.streaming.signature import ChunkSignature
from harness.model.cases import Difficulty
from harness.model.inputs import Axes, Places, changed_axes
from harness.model.job_parts import JobParts
from harness.model.layer_matching import Inspected
from harness.model.thrift import Thrift, rows_of
from harness.model.workspace import Workspace
from harness.results.port_report import PortReport
from harness.workers.task import Context
from harness.workloads.batch_layout import Tree
from harness.workloads.contract import Served, Trace
from harness.workloads.job import Job
from harness.workloads.reference import Reference
from harness.workloads.settings import Settings
from harness.workloads.signatures import Run, Signature, Tensors


class Model(Protocol):
    """A model inside a worker. Each framework's `convert.export` can write it."""

    def run(self, inputs: Tensors) -> Tensors: ...

    def trace(self, inputs: Tensors) -> Trace: ...

    def served(self) -> Served: ...

    def load_weights(self, path: Path) -> None:
        """Take the weights of a file that was written in this framework's own format."""


class UserModel(Protocol):
    """What a factory made, as a function with a flat list of named tensors in and out."""

    example: Tensors
    notes: list[str]
    lost_outputs: list[str]
    parts: JobParts
    is_slow: bool

    def run(self, inputs: Tensors) -> Tensors: ...

    def rounding_otherwise(self, seed: int) -> Run: ...

    def trace(self, inputs: Tensors) -> Trace: ...

    def parameter_sizes(self) -> list[int]: ...

    def served(self) -> Served: ...

    def declared_free(self) -> Places:
        """Return the axes, besides the batch, for which the model itself gives no size."""


@dataclass(frozen=True)
class JobRequest:
    """What the user has said about the job of a comparison."""

    settings: Mapping[str, Any]
    data: Source | None
    loss: str | None
    epochs: int | None = None
    """How many may be trained, if the job is trained to a loss."""


@dataclass(frozen=True)
class Interface:
    """What a model takes, as far as a port needs to know."""

    framework: str
    """The one in which the source is run."""
    example: Tensors
    traced_example: Tensors
    """The input that is followed layer by layer."""
    axes: Axes
    """The axes along which other sizes are tried."""
    free: Axes
    """Those that every file must leave free."""
    parameters: int
    tolerance: float
    onnx_exporter: str
    """The framework that writes ONNX, unless the user chooses."""
    scaling: Mapping[str, Scaling] = field(default_factory=dict)
    """For inputs and outputs in a recording's own units, by name."""
    samples: Mapping[str, Tensors] = field(default_factory=dict)
    """Realistic inputs besides the example, by title."""
    refused: Sequence[Tensors] = ()
    """Inputs of shapes that no file should take."""
    signatures: Sequence[Signature] = ()
    """Those besides the whole model."""
    extra_outputs: Sequence[str] = ()
    """What only those signatures give."""
    lost_outputs: Sequence[str] = ()
    """The parts of its result that hold data, but no tensor."""
    difficulties: Collection[Difficulty] = tuple(Difficulty)
    """The kinds of hard value that the model is meant to take, or can be guarded against."""
    notes: Sequence[str] = ()
    thrift: Thrift | None = None
    """How to spare runs of a source that is slow."""

    def changed_axes(self, inputs: Tensors) -> tuple[str, ...]:
        """Return the axes along which a file must be free to take the inputs. A thin input is repeated to fit."""
        changed = changed_axes(inputs, self.example, self.axes)
        is_thin = self.thrift is not None and rows_of(inputs) == rows_of(self.thrift.thin)
        return tuple(axis for axis in changed if not (is_thin and axis == "batch"))


@dataclass(frozen=True)
class Conversion:
    """What came of making a model loadable in both frameworks."""

    free: Axes
    """The axes that are free in Keras and torch files, which may be more than were asked for."""
    is_guess: bool = False
    """Whether a loop was rolled or an axis freed unasked, either of which may be wrong."""
    loops: int = 0
    """How many Python loops were rolled."""
    has_loop: bool = False
    """Whether the graph has any loop."""
    assumptions: Sequence[Assumption] = ()
    size_constants: Sequence[int] = ()
    """The numbers that meet a free size in the graph."""
    notes: Sequence[str] = ()
    training_only: Sequence[str] = ()
    """What changes a training step of the source, and is missing from its twin."""
    free_in_keras: Axes | None = None
    """The free axes of the Keras twin, if it has fewer than the torch one."""

    def free_in(self, framework: str) -> Axes:
        return self.free_in_keras if framework == "tf" and self.free_in_keras is not None else self.free


@dataclass(frozen=True)
class UserData:
    """The data on which a port is verified and calibrated, in the model's raw units."""

    origin: str
    arrays: Tensors
    """By input: many examples."""
    pieces: int = 32
    """How many inputs of the example's shape are cut from them."""
    held_out: Batch | None = None
    """Examples that the model was not trained on, with their labels."""
    is_held_out_apart: bool = True
    """False if there were none such, so that `held_out` has examples from among the others."""
    targets: Tree = None
    """A job's targets, as a tree of keys of `arrays`. Without it, any array that is no input is one."""
    validation: Tensors | None = None
    """A job's validation examples, under the names in `arrays`."""


class Answered(NamedTuple):
    """One batch, with what a file gives for it."""

    inputs: Tensors
    outputs: Tensors
    targets: Tree


class ModelSource(ABC):
    """It travels to workers with their tasks. The methods that take a `Context` run there, and the others here."""

    @abstractmethod
    def __str__(self) -> str:
        """Return the source as the user named it."""

    # Comparing

    @property
    @abstractmethod
    def family(self) -> str:
        """The table of each framework's `modes.toml` that lists its arms."""

    @abstractmethod
    def job(self, request: JobRequest, workspace: Workspace) -> tuple[Job, Reference | None]:
        """Return the job that is timed, with the reference that parity holds it to if it trains a model."""

    @property
    def twin_caveat(self) -> str:
        """What a verdict must add about its twin in the other framework."""
        return ""

    @abstractmethod
    def described(self) -> dict[str, Any]:
        """Return what a result of `--inference` says about the model."""

    @abstractmethod
    def serving_settings(self, chosen: Mapping[str, Any]) -> Settings:
        """Return the settings of `--inference`, and refuse those that mean nothing for this source."""

    def served(self, context: Context, folder: Path) -> Served:
        """Return the model in the worker's framework, as it is timed."""
        return self.load(context, folder).served()

    # Porting

    @property
    @abstractmethod
    def framework(self) -> str:
        """The framework that it comes from."""

    @property
    @abstractmethod
    def default_formats(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The user's files that not even --overwrite may replace."""

    @abstractmethod
    def read_data(self, data: Source | None, quantising: bool) -> UserData | None:
        """Read `--data`. For quantising, a source may fall back on the data that it was trained on."""

    def own_data(self, workspace: Workspace, interface: Interface) -> UserData | None:
        """Return the examples that the source brings itself, for quantising without `--data`."""
        return None

    @abstractmethod
    def describe(self, workspace: Workspace, dynamic: Sequence[str]) -> Interface:
        """Find out what the model takes. `dynamic` names the axes that the user wants free."""

    @abstractmethod
    def convert(self, workspace: Workspace, interface: Interface, cautious: bool) -> Conversion:
        """Make `load` work in both frameworks. If `cautious`, guess nothing."""

    @abstractmethod
    def make_stream(self, workspace: Workspace, chunk: int | None, folder: Path) -> ChunkSignature | None:
        """Make `load` give the stream from this folder. Return None if the source has a stream among its signatures."""

    @property
    def takes_guards(self) -> bool:
        return False

    @property
    def has_generated_torch_twin(self) -> bool:
        """Whether its torch model is source code of ours, which can hold guards too."""
        return False

    def set_guards(self, workspace: Workspace, framework: str, guards: Sequence[Guard], folder: Path) -> None:
        """Put these guards into a framework's twin, whose graph is in the folder, if the source `takes_guards`."""
        raise NotImplementedError

    @abstractmethod
    def original(self, context: Context) -> Run:
        """Return the model whose outputs every file must match."""

    def rounding_otherwise(self, context: Context, seed: int) -> Run:
        """Return the original with other last bits in what it computes, as far as its framework allows that."""
        return self.original(context)

    @abstractmethod
    def load(self, context: Context, folder: Path) -> Model:
        """Return the model in the worker's framework. `folder` is that of the workspace."""

    @abstractmethod
    def trace(self, workspace: Workspace, interface: Interface) -> Trace:
        """Return what the layers of a right file see of the traced example."""

    def inspect(self, context: Context) -> Inspected:
        """Return the model as hand-written layers, whose weights can move into another such model."""
        raise NotImplementedError

    def undecided(self, inputs: Tensors, outputs: Tensors, scale: float) -> np.ndarray | None:
        """Return a mask over the outputs' leading axes of what rounding decides, and no file is therefore held to."""
        return None

    def quality(self, workspace: Workspace, answers: Sequence[Answered]) -> tuple[str, float] | None:
        """Return the name and value of the task's own measure of these answers, if it has one."""
        return None

    @abstractmethod
    def add_to_report(self, report: PortReport) -> None:
        """Add what `port.json` says about this kind of source alone."""
