"""The base classes with which a workload describes itself to the harness.

`Workload` is anything that can be compared. `WindowWorkload` adds data that is read from files or made up,
`TrainableWorkload` adds a model, and `ModelWorkload` has both, so that it can also be trained and ported.
"""

import dataclasses
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np

from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.data.recordings import Recordings
from harness.data.windows import Batch
from harness.workloads.optimiser import Optimiser
from harness.workloads.settings import Settings
from harness.workloads.signatures import Signature
from harness.workloads.signatures import Tensors as Tensors

if TYPE_CHECKING:
    from harness.workloads.contract import Predictor, Twin
    from harness.workloads.reference import Reference

_NOT_TRAINED = ("codebook", "moving_mean", "moving_variance")


class InputSpec(NamedTuple):
    """A model takes (batch, length, channels). A length of None is any length."""

    length: int | None
    channels: int
    dtype: str = "float32"


class Workload(ABC):
    """A kind of work that both frameworks can do."""

    name: ClassVar[str]
    summary: ClassVar[str]
    family: ClassVar[str]
    """The table of each framework's `modes.toml` that lists its arms."""
    defaults: ClassVar[Settings]
    caveat: ClassVar[str] = ""
    """What every verdict on it must add."""

    @property
    def extra_arms(self) -> tuple[str, ...]:
        """The arms that it has, and runs by default, besides those of its family."""
        return ()

    def describe(self, settings: Any) -> dict[str, Any]:
        """Return its name and settings as a result stores them."""
        return {"name": self.name, **dataclasses.asdict(settings)}

    def own_pipeline(self, framework: str) -> Any:
        """Return the user's pipeline, if that is what is timed. Call this only in that framework's worker."""
        return None

    @abstractmethod
    def step_values(self, settings: Any) -> int:
        """Return a lower bound on how many numbers one step holds at once."""


class WindowWorkload(Workload):
    """A workload whose examples are windows of series, from files or synthetic."""

    takes_labels: ClassVar[bool] = False

    @abstractmethod
    def examples(self, settings: Any, source: Source | None, known: Preprocessing | None = None) -> Examples:
        """Read the files, or make synthetic data. `known` is reused instead of being fitted again."""

    def sized_for(self, settings: Any, preprocessing: Preprocessing) -> Any:
        """Return the settings with the sizes that the data decides."""
        return settings

    @abstractmethod
    def synthetic_values(self, settings: Any) -> int:
        """Return how many numbers the synthetic data holds."""


class TrainableWorkload(Workload):
    """A workload with a model that Adam trains."""

    family = "training"
    twin_module: ClassVar[str] = "models_{framework}.twins.{name}"
    """The module whose `twin(settings, mode)` makes the model in each framework."""
    parity_changes: ClassVar[Mapping[str, Any]] = {}
    """Settings that parity must change, because the frameworks' random streams differ."""
    adjustments: ClassVar[tuple[str, ...]] = ()
    """What the twins do to agree, beyond aligning their optimisers."""
    validation_cure: ClassVar[str] = "Raise --set validation, or pass a shorter --window."

    @property
    def unjudged_weights(self) -> tuple[str, ...]:
        """The statistics that the twins rightly update in different ways."""
        return ()

    @property
    def has_loss_inside(self) -> bool:
        """Whether its twins' models compute the loss themselves."""
        return False

    def optimiser(self, settings: Any) -> Optimiser:
        return Optimiser.adam(settings, self.trained_shapes(settings))

    def optimiser_adjustments(self) -> list[str]:
        """Return what is done to make the frameworks' optimisers agree."""
        return ["Keras's Adam has its epsilon scaled by sqrt(1 - beta2^t) at each step, which makes it torch's."]

    def twin(self, framework: str, settings: Any, mode: str) -> "Twin":
        """Make the model and its loss. Call this only in that framework's worker."""
        module = self.twin_module.format(framework=framework, name=self.name.replace("-", "_"))
        twin: Twin = importlib.import_module(module).twin(settings, mode)
        return twin

    @abstractmethod
    def shapes(self, settings: Any) -> dict[str, tuple[int, ...]]:
        """Return the shape of every weight by its neutral name, `layer.role`, in the order of the computation."""

    def initial_weights(self, settings: Any, sample: Batch) -> Tensors:
        """Return seeded weights at torch's default scale. Glorot's larger one can make a feedback loop chaotic."""
        generator = np.random.default_rng([settings.seed, 1])
        shapes = self.shapes(settings)
        return {name: _initial_value(name, shapes, generator).astype(np.float32) for name in shapes}

    def smaller(self, settings: Any) -> Any:
        """Return the settings of a better conditioned case that the same weights fit."""
        if settings.window <= 2:
            return settings
        return dataclasses.replace(settings, window=max(2, settings.window // 5))

    def traced_batch(self, batch: Batch) -> Batch:
        """Return the small part of a batch that is followed layer by layer, to say where two models part."""
        return {name: value[:2] for name, value in batch.items()}

    def validates_recordings(self, settings: Any) -> bool:
        """Return whether its validation loss is `recordings_loss`, and not the mean over windows."""
        return False

    def recordings_loss(self, settings: Any, weights: Tensors, recordings: Recordings) -> float:
        """Return the loss of going through each recording from end to end."""
        raise NotImplementedError

    def trained_shapes(self, settings: Any) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the weights that Adam updates."""
        return {name: shape for name, shape in self.shapes(settings).items() if is_trained(name)}

    def parameter_count(self, settings: Any) -> int:
        return sum(math.prod(shape) for shape in self.trained_shapes(settings).values())

    def multiply_adds(self, settings: Any) -> int:
        """Count the multiply-adds of one example's forward pass. By default, each kernel meets each row once."""
        kernels = [shape for name, shape in self.shapes(settings).items() if name.endswith("kernel")]
        return int(settings.window * sum(math.prod(shape) for shape in kernels))


class ModelWorkload(WindowWorkload, TrainableWorkload):
    """A model on windows, with hand-written twins and a NumPy reference. It can also be trained and ported."""

    takes_scaled_data: ClassVar[bool] = False
    """Whether its input and output are standardised series, so that a ported file must scale both."""
    feeds_back: ClassVar[bool] = False
    """Whether its outputs become its state, so that rounding can decide the rest of a sequence."""
    why_no_stream: ClassVar[str] = "it brings no signature called stream"

    def reference(self) -> "Reference":
        """Return the model's mathematics in NumPy: the module `reference` beside the one that defines this class."""
        package = type(self).__module__.rpartition(".")[0]
        return cast("Reference", importlib.import_module(f"{package}.reference"))

    @abstractmethod
    def trivial_loss(self, settings: Any, examples: Examples) -> float:
        """Return the validation loss of the best prediction that ignores the input."""

    @abstractmethod
    def input_spec(self, settings: Any) -> InputSpec: ...

    @abstractmethod
    def fresh_input(self, settings: Any, count: int, generator: np.random.Generator) -> np.ndarray:
        """Return random examples, already scaled, on which a port is verified."""

    def blank_labels(self, settings: Any, count: int) -> Batch:
        """Return labels that let the reference run where only its outputs matter."""
        return {"y": np.zeros(count, np.int64)}

    @abstractmethod
    def quality(self, settings: Any, outputs: np.ndarray, batch: Batch) -> tuple[str, float]:
        """Return the name and value of the figure by which users judge this model's outputs."""

    def extra_signatures(self, settings: Any) -> list[Signature]:
        """Return the signatures that a port writes besides the whole model. Each twin has a function for each."""
        return []

    def extra_outputs(self, settings: Any, predictor: "Predictor", x: np.ndarray) -> Tensors:
        """Return what those signatures must give for a scaled input, besides `output`."""
        return {}


def dense_shapes(layer: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    """Return the entries of `shapes` for one dense layer."""
    return {f"{layer}.kernel": (inputs, outputs), f"{layer}.bias": (outputs,)}


def is_trained(name: str) -> bool:
    return not name.endswith(_NOT_TRAINED)


def _initial_value(name: str, shapes: dict[str, tuple[int, ...]], generator: np.random.Generator) -> np.ndarray:
    layer, _, role = name.rpartition(".")
    if role in ("gamma", "moving_variance"):
        return np.ones(shapes[name])
    if role in ("beta", "moving_mean", "codebook"):
        return np.zeros(shapes[name])
    if role == "embeddings":
        return generator.standard_normal(shapes[name])
    kernel = shapes.get(f"{layer}.recurrent_kernel") or shapes[name.replace("bias", "kernel")]
    bound = float(np.prod(kernel[:-1])) ** -0.5
    return generator.uniform(-bound, bound, shapes[name])
