"""What a workload tells the harness about itself."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.data.windows import Batch
from harness.workloads.settings import Settings

Tensors = dict[str, np.ndarray]

_NOT_TRAINED = ("codebook", "moving_mean", "moving_variance")


class InputSpec(NamedTuple):
    """A model takes (batch, length, channels). A length of None is any length."""

    length: int | None
    channels: int
    dtype: str = "float32"


class Workload(ABC):
    """What can be compared. Its twins and reference are the modules called `module` in `models_*` and `reference/`."""

    name: ClassVar[str]
    summary: ClassVar[str]
    family: ClassVar[str]
    """The table of each framework's `modes.toml` that lists its arms."""
    defaults: ClassVar[Settings]
    caveat: ClassVar[str] = ""
    """What every verdict on it must add."""

    @property
    def module(self) -> str:
        return self.name.replace("-", "_")

    def describe(self, settings: Any) -> dict[str, Any]:
        return {"name": self.name, **dataclasses.asdict(settings)}

    @abstractmethod
    def step_values(self, settings: Any) -> int:
        """A lower bound on how many numbers one step holds at once."""


class WindowWorkload(Workload):
    """One of ours, which reads files or makes its own data."""

    takes_labels: ClassVar[bool] = False

    @abstractmethod
    def examples(self, settings: Any, source: Source | None, known: Preprocessing | None = None) -> Examples:
        """Read the files, or make synthetic data. `known` is reused instead of being fitted again."""

    def sized_for(self, settings: Any, preprocessing: Preprocessing) -> Any:
        """The settings with the sizes that the data decides."""
        return settings

    @abstractmethod
    def synthetic_values(self, settings: Any) -> int:
        """How many numbers the synthetic data holds."""


class TrainableWorkload(Workload):
    """A model trained with Adam."""

    family = "training"
    parity_changes: ClassVar[Mapping[str, Any]] = {}
    """Settings that parity must change, because the frameworks' random streams differ."""
    adjustments: ClassVar[tuple[str, ...]] = ()
    """What the twins do to agree, beyond aligning Adam."""

    @abstractmethod
    def shapes(self, settings: Any) -> dict[str, tuple[int, ...]]:
        """Every weight by its neutral name, `layer.weight`, in the order of the computation."""

    def initial_weights(self, settings: Any, sample: Batch) -> Tensors:
        """Seeded, at torch's default scale: Glorot's larger one can make a feedback loop chaotic."""
        generator = np.random.default_rng([settings.seed, 1])
        shapes = self.shapes(settings)
        return {name: _initial(name, shapes, generator).astype(np.float32) for name in shapes}

    def smaller(self, settings: Any) -> Any:
        """A better conditioned case that the same weights fit."""
        return dataclasses.replace(
            settings, window=max(2, settings.window // 5) if settings.window > 2 else settings.window
        )

    def traced_input(self, x: np.ndarray) -> np.ndarray:
        """The small part of a batch that is followed layer by layer, to say where two models part."""
        return x[:2]

    def trained_shapes(self, settings: Any) -> dict[str, tuple[int, ...]]:
        """The weights that Adam updates."""
        return {name: shape for name, shape in self.shapes(settings).items() if is_trained(name)}

    def parameter_count(self, settings: Any) -> int:
        return sum(map(math.prod, self.trained_shapes(settings).values()))

    def multiply_adds(self, settings: Any) -> int:
        """Those in the products of one example's forward pass. Unless overridden, each kernel meets each row once."""
        kernels = (shape for name, shape in self.shapes(settings).items() if name.endswith("kernel"))
        return int(settings.window * sum(map(math.prod, kernels)))


class ModelWorkload(WindowWorkload, TrainableWorkload):
    """One of our models, which can also be trained to a checkpoint and ported."""

    @abstractmethod
    def trivial_loss(self, settings: Any, examples: Examples) -> float:
        """The validation loss of the best prediction that ignores the input."""

    @abstractmethod
    def input_spec(self, settings: Any) -> InputSpec: ...

    @abstractmethod
    def fresh_input(self, settings: Any, count: int, generator: np.random.Generator) -> np.ndarray:
        """Random examples, already scaled, on which a port is verified when there is no data."""

    def blank_labels(self, settings: Any, count: int) -> Batch:
        """Labels that let the reference run where only its outputs matter."""
        return {"y": np.zeros(count, np.int64)}

    @abstractmethod
    def quality(self, settings: Any, outputs: np.ndarray, batch: Batch) -> tuple[str, float]:
        """The name and value of the figure by which users judge this model's outputs."""


def dense_shapes(layer: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    return {f"{layer}.kernel": (inputs, outputs), f"{layer}.bias": (outputs,)}


def is_trained(name: str) -> bool:
    return not name.endswith(_NOT_TRAINED)


def _initial(name: str, shapes: dict[str, tuple[int, ...]], generator: np.random.Generator) -> np.ndarray:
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
