"""What each `models_*` package implements. The harness reaches it by name, inside a worker."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from harness.data.plan import Plan
from harness.data.windows import Batch, Windows
from harness.errors import InputError, Unavailable, unknown_name
from harness.machine import available_memory_bytes, readable_bytes
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.settings import PIPELINES
from harness.workloads.switches import Setting

AfterStep = Callable[[Any], bool]
"""Takes a step's loss, or a pipeline's batch, still on its device. Returns whether to go on."""

LayerInputs = list[tuple[str, np.ndarray]]
"""What each layer with weights received, channels last, in the order of the calls."""

SEQUENTIAL_PIPELINES = ("timeseries", "tfrecord", "tfrecord-autotune")
PER_EXAMPLE_PIPELINES = ("per-item", "tfrecord", "tfrecord-autotune")
"""These augment each example inside the pipeline. With the others, the step augments the batch on its device."""

EXPORT_MODE = "export"
"""The mode of a twin that is ported or only predicts: it has stock layers, and all of its weights are trainable."""
CONVERTING = "convert"
"""What `Backend.preload` is told before a model is captured or exported."""


class LayerCall(NamedTuple):
    """What one call of a layer received, or what it gave. A trace is a list of these, in the order of the calls."""

    layer: str
    inputs: Any = None
    outputs: Any = None


Trace = list[LayerCall]


@dataclass(frozen=True)
class FrameworkInfo:
    """The device and the versions, as a worker found them."""

    device: str
    device_name: str | None
    no_cuda: str | None
    """Why `--device cuda` would not work, if it would not."""
    tf32: bool
    versions: dict[str, str]
    onednn: bool
    thread_pools: dict[str, int]
    """The size of each, by its name."""


@dataclass(frozen=True)
class State:
    """Weights and Adam's moments, in neutral names and layouts. Absent moments are zero."""

    weights: Tensors
    first_moment: Tensors = field(default_factory=dict)
    second_moment: Tensors = field(default_factory=dict)
    step: int = 0


@dataclass(frozen=True)
class ExportOptions:
    """What a twin brings to a port, if stock layers and the whole model are not all there is to it."""

    signatures: Mapping[str, Callable[..., dict[str, Any]]] = field(default_factory=dict)
    """A function on scaled tensors for each of the workload's extra signatures."""
    forward: Callable[[Any], Any] | None = None
    """What is converted to ONNX in the place of calling the model."""
    before_tracing: Callable[[], None] | None = None
    """Changes the model so that a converter can see the input of each of its layers."""
    layer_source: Callable[[], str] | None = None
    """Returns the Python that defines its custom Keras layers, without which the saved model does not load."""


@dataclass(frozen=True)
class Twin:
    """One framework's implementation of a workload."""

    model: Any
    loss: Callable[[Any, dict[str, Any]], Any]
    """Takes the model's outputs and the batch."""
    forward: Callable[[Any], Any] | None = None
    """A pass restructured for this mode, which takes the place of calling the model."""
    flags: dict[str, Any] = field(default_factory=dict)
    """The compiler options that this pass sets."""
    notes: list[str] = field(default_factory=list)
    """How its loops run, where that is slower than the mode promises. The list may grow, and may repeat itself."""
    model_input: Callable[[dict[str, Any]], Any] = field(default=itemgetter("x"))
    """Picks from a batch what the model is called on."""
    slots: "Callable[[], dict[str, Slot]] | None" = None
    """For a model whose layers do not give its weights their neutral names. Call it once the model is on its device."""
    trace: Callable[[Any], Trace] | None = None
    """For such a model: follows one input through its layers."""
    export: ExportOptions = ExportOptions()
    modules: Callable[[], list[tuple[Any, str]]] | None = None
    """For a user's model: its torch modules or the Keras operations made of them, each with the module's name."""
    supports_xla: bool = True
    """False if its loss has an op that XLA cannot compile. Keras's `fit` would otherwise choose XLA on a GPU."""
    outputs: Callable[[Any], np.ndarray] | None = None
    """For a model that gives its loss: returns the outputs behind that in inference mode, as parity compares them."""
    own_optimiser: Any = None
    """The user's own optimiser, if this twin trains with that very object. In torch, it comes with its scheduler."""
    pipeline: Any = None
    """The user's own data."""
    factory_s: float = 0.0
    """How long a job's factory took, if that must not count: it loads data that a generated twin is simply given."""


class Runner(Protocol):
    """An arm that takes steps."""

    input_wait_s: float | None
    """Time spent so far waiting for batches; None where that cannot be seen from outside."""

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        """Take the plan's steps from the start of an epoch, until `after_step` says to stop."""

    def compilations(self) -> int:
        """Return how often the step has been traced or compiled."""

    def notes(self) -> list[str]:
        """Return what a reader of this arm's figures should know."""

    def compiler_flags(self) -> dict[str, Any]:
        """Return the options that this arm gives its compiler."""


class Trainer(Runner, Protocol):
    """An arm whose steps train a twin."""

    twin: Twin

    def load(self, state: State) -> None: ...

    def state(self) -> State: ...

    def first_gradients(self) -> Tensors:
        """Return the gradients that the optimiser was given, after one step of parity from a fresh state."""

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        """Return, by weight, the learning rate at each of these steps. Load a state afterwards."""

    def parameter_count(self) -> int:
        """Return how many numbers are trained, as the framework counts them."""

    def apply(self, gradients: Tensors) -> None:
        """Make one update from these gradients, with the step's own optimiser."""

    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        """Return the loss and the outputs in inference mode."""

    def outputs(self, batch: Batch) -> np.ndarray:
        """Return the outputs that parity compares."""

    def trace(self, batch: Batch) -> Trace:
        """Follow the batch through the layers, in inference mode."""

    def reseed(self, seed: int) -> None:
        """Restart the stream of dropout masks."""


@dataclass(frozen=True)
class Served:
    """A model that is ready to answer."""

    model: Any
    call: Callable[..., Sequence[Any]]
    """Takes the inputs in order, and returns the outputs in order, in inference mode."""
    output_names: Sequence[str]
    modules: list[tuple[Any, str]] | None = None
    """As a `Twin` has them."""
    twin_model: Any = None
    """For a workload: the hand-written twin inside it."""
    factory_s: float = 0.0
    """As a `Twin` has it."""


class Server(Protocol):
    """A served model in one mode. The last three methods are those of a `Runner`."""

    @property
    def answer(self) -> Callable[[Tensors], Tensors]: ...

    def compilations(self) -> int: ...

    def notes(self) -> list[str]: ...

    def compiler_flags(self) -> dict[str, Any]: ...


class Predictor(Protocol):
    """A twin with fixed weights, on NumPy arrays."""

    def call(self, method: str, *arrays: np.ndarray) -> Any:
        """Call a method of the model in inference mode. It returns an array, or a dict of them."""


class Backend(Protocol):
    """The module `runtime.backend` of each package."""

    def preload(self, uses: Collection[str]) -> None:
        """Import what these modes, or `CONVERTING`, would import later. It must run no op: the process will fork."""

    def start(self, device: str, threads: int, precision: str, setting: Setting) -> FrameworkInfo:
        """Set the device, threads, precision and switches, and describe what was found. Raises `Unavailable`."""

    def check_mode(self, mode: str) -> None:
        """Raise `Unavailable` if this machine lacks something that the mode needs."""

    def trainer(self, job: Job, mode: str) -> Trainer: ...

    def pipeline(self, job: Job, mode: str) -> Runner: ...

    def server(self, served: Served, mode: str, example: Tensors) -> Server: ...

    def predictor(self, workload: TrainableWorkload, settings: Any, weights: Tensors) -> Predictor: ...

    def profiler(self, folder: Path) -> AbstractContextManager[None]:
        """Return a context that writes the framework's own trace of the block into `folder`."""

    def synchronise(self) -> None: ...

    def to_numpy(self, tensor: Any) -> np.ndarray: ...

    def reset_peak_device_bytes(self, runner: Runner) -> None:
        """Forget what this runner's set-up and first step held on the device, such as a compiler's trial buffers."""

    def peak_device_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Slot:
    """Where a neutral tensor lies in a framework's variable.

    `layout` only rearranges or selects, so applying it to element numbers gives the way back as well.
    """

    variable: Any
    layout: Callable[[np.ndarray], np.ndarray] = lambda array: array

    def read(self, stored: np.ndarray) -> np.ndarray:
        """Return the neutral tensor, from the variable's value."""
        return np.array(self.layout(stored), order="C")

    def written(self, stored: np.ndarray, neutral: np.ndarray) -> np.ndarray:
        """Return a copy of `stored` with the neutral tensor in its place."""
        result = np.array(stored, order="C")
        result.reshape(-1)[self.layout(np.arange(result.size).reshape(result.shape))] = neutral
        return result


def check_pipeline(mode: str, offered: Sequence[str], windows: Windows, plan: Plan) -> None:
    """Refuse a pipeline that a framework lacks, or that cannot work for these windows."""
    if mode not in PIPELINES:
        raise unknown_name("pipeline", mode, offered)
    if mode not in offered:
        raise Unavailable(f"This framework has no '{mode}' pipeline. Choose from: {', '.join(offered)}.")
    if plan.examples != len(windows):
        raise InputError(f"The plan is for {plan.examples:,} examples, but there are {len(windows):,} windows.")
    if mode in SEQUENTIAL_PIPELINES and plan.shuffle != "never":
        raise Unavailable(
            f"'{mode}' reads in stored order, so it cannot follow a shuffled plan. Pass --set shuffle=never."
        )
    copied = len(windows) * windows.window * windows.values[:1].nbytes
    if mode == "materialised" and 2 * copied > available_memory_bytes():
        raise Unavailable(
            f"Copying all windows takes {readable_bytes(copied)}, too much for the free memory. Use 'gather'."
        )


def feed(runner: Runner, batches: Iterable[Any], step: Callable[[Any], Any], after_step: AfterStep) -> None:
    """Take a step on each batch. Every arm but Keras's `fit` runs this loop, so all pay for the same bookkeeping."""
    assert runner.input_wait_s is not None
    asked = perf_counter()
    for batch in batches:
        runner.input_wait_s += perf_counter() - asked
        if not after_step(step(batch)):
            return
        asked = perf_counter()
