"""What each `models_*` package implements. The harness reaches it by name, inside a worker."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from harness.data.plan import Plan
from harness.data.windows import Batch, Windows
from harness.errors import InputError, Unavailable, unknown_name
from harness.machine import available_memory_bytes, readable_bytes
from harness.workloads.description import Tensors, WindowWorkload
from harness.workloads.job import Job
from harness.workloads.settings import PIPELINES

AfterStep = Callable[[Any], bool]
"""Takes a step's loss, or a pipeline's batch, still on its device. Returns whether to go on."""

LayerInputs = list[tuple[str, np.ndarray]]
"""What each layer with weights received, channels last, in the order of the calls."""

SEQUENTIAL_PIPELINES = ("timeseries", "tfrecord", "tfrecord-autotune")
PER_EXAMPLE_PIPELINES = ("per-item", "tfrecord", "tfrecord-autotune")
"""These augment each example inside the pipeline. With the others, the step augments the batch on its device."""


@dataclass(frozen=True)
class State:
    """Weights and Adam's moments, in neutral names and layouts. Absent moments are zero."""

    weights: Tensors
    first_moment: Tensors = field(default_factory=dict)
    second_moment: Tensors = field(default_factory=dict)
    step: int = 0


@dataclass(frozen=True)
class Twin:
    """What `twin(settings, mode)` returns in each workload's module."""

    model: Any
    loss: Callable[[Any, dict[str, Any]], Any]
    """From the model's outputs and the batch."""
    forward: Callable[[Any], Any] | None = None
    """A pass restructured for this mode, which takes the place of calling the model."""
    flags: dict[str, Any] = field(default_factory=dict)
    """The compiler options that this pass sets."""
    slots: "Callable[[], dict[str, Slot]] | None" = None
    """For a model whose layers do not give its weights their neutral names. Call it once the model is on its device."""


class Runner(Protocol):
    """An arm that takes steps."""

    input_wait_s: float | None
    """Time spent so far waiting for batches; None where that cannot be seen from outside."""

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        """Take the plan's steps from the start of an epoch, until `after_step` says to stop."""

    def compilations(self) -> int:
        """How often the step has been traced or compiled."""

    def notes(self) -> list[str]:
        """What a reader of this arm's figures should know."""

    def compiler_flags(self) -> dict[str, Any]:
        """The options that this arm gives its compiler."""


class Trainer(Runner, Protocol):
    def load(self, state: State) -> None: ...

    def state(self) -> State: ...

    def parameter_count(self) -> int:
        """Trainable numbers, as the framework counts them."""

    def apply(self, gradients: Tensors) -> None:
        """One update by the step's own optimiser."""

    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        """Loss and outputs in inference mode."""

    def layer_inputs(self, x: np.ndarray) -> LayerInputs: ...

    def reseed(self, seed: int) -> None:
        """Restart the stream of dropout masks."""


class Predictor(Protocol):
    def call(self, method: str, *arrays: np.ndarray) -> Any:
        """A method of the model in inference mode. It returns an array, or a dict of them."""


class Backend(Protocol):
    """The module `backend` of each package."""

    def start(self, device: str, threads: int, precision: str) -> dict[str, Any]:
        """Set the device, threads and precision, and describe what was found. Raises `Unavailable`."""

    def check_mode(self, mode: str) -> None:
        """Raise `Unavailable` if this machine lacks something that the mode needs."""

    def trainer(self, job: Job, mode: str) -> Trainer: ...

    def pipeline(self, job: Job, mode: str) -> Runner: ...

    def predictor(self, workload: WindowWorkload, settings: Any, weights: Tensors) -> Predictor: ...

    def profiler(self, folder: Path) -> AbstractContextManager[None]:
        """Writes the framework's own trace of the block into `folder`."""

    def synchronise(self) -> None: ...

    def to_numpy(self, tensor: Any) -> np.ndarray: ...

    def peak_device_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Slot:
    """Where a neutral tensor lies in a framework's variable.

    `layout` only rearranges or selects, so applying it to element numbers gives the way back as well.
    """

    variable: Any
    layout: Callable[[np.ndarray], np.ndarray] = lambda array: array

    def read(self, stored: np.ndarray) -> np.ndarray:
        return np.array(self.layout(stored), order="C")

    def written(self, stored: np.ndarray, neutral: np.ndarray) -> np.ndarray:
        """A copy of `stored` with the neutral tensor in its place."""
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
    """The training loop of every arm but Keras's `fit`, so that all pay for the same bookkeeping."""
    assert runner.input_wait_s is not None
    asked = perf_counter()
    for batch in batches:
        runner.input_wait_s += perf_counter() - asked
        if not after_step(step(batch)):
            return
        asked = perf_counter()
