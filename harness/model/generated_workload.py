"""A user's model and the twin generated from it, described as a workload."""

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from harness.data.windows import Batch
from harness.errors import InputError
from harness.frameworks import FRAMEWORKS, framework_module
from harness.model.alignment import joined
from harness.model.factory import Factory
from harness.model.objective import Objective
from harness.workloads.contract import Slot, Twin
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.optimiser import Optimiser
from harness.workloads.settings import TrainingSettings, setting

LOSSES = ("mse", "l1", "cross-entropy", "bce")
ADAM_SETTINGS = ("beta1", "beta2", "epsilon", "clip_norm", "schedule", "schedule_steps")
WEIGHTS_FILE = "initial.safetensors"
PLACES_FILE = "places.safetensors"
CAVEATS = {
    "torch": "The Keras twin was generated from your torch model; one written by hand may be faster or slower.",
    "tf": "The torch twin was generated from your Keras model; one written by hand may be faster or slower.",
}
"""By the framework of the user's model."""


class ModelInput(NamedTuple):
    """One input of the model. A batch holds it under `key`, with the example's number first."""

    key: str
    batch_axis: int | None
    """Where the model wants the batch. With None, it takes the first example's array alone."""
    values: int
    """How many numbers one example has."""


class Variable(NamedTuple):
    """A weight in the generated twin's layout. `PLACES_FILE` says where its elements lie in the user's `tensor`."""

    shape: tuple[int, ...]
    tensor: str
    trained: bool
    folded: str | None
    """A second torch bias, which is held at zero because Keras has only the sum."""


@dataclass(frozen=True)
class GeneratedSettings(TrainingSettings):
    batch_size: int = 32
    last_batch: str = "drop"
    # At 1e-8, Adam makes full steps of the rounding noise that is the gradient of a bias before batch norm.
    epsilon: float = 1e-5
    loss: str = setting("mse", "against fixed targets; classes lie along the last axis", choices=LOSSES)
    dropout: bool = setting(True, "false turns all dropout and augmentation layers off")


@dataclass(frozen=True, eq=False)
class Training:
    """What a job brings besides its model and its batches."""

    objective: Objective
    loss: str
    """Its name."""
    optimiser: Optimiser | None
    """In the weights' neutral names. None stands for the Adam of the settings."""
    is_own_optimiser: bool = True
    """Whether that is the factory's optimiser as it stands, so that the user's twin can train with the very object."""


@dataclass(frozen=True, eq=False)
class GeneratedWorkload(TrainableWorkload):
    factory: Factory
    folder: Path
    """Where its graph, its first weights and their places lie."""
    inputs: list[ModelInput]
    variables: dict[str, Variable]
    training: Training | None = field(default=None, kw_only=True)
    """None for a bare model, which is trained against fixed targets."""

    generated_in = "tf"
    """The framework of the generated twin."""
    name = "model"
    summary = "your torch model, and a Keras twin generated from it"
    defaults = GeneratedSettings()
    caveat = CAVEATS["torch"]
    parity_changes = {"dropout": False}  # noqa: RUF012
    validation_cure = "Add 'validation' to the factory's dict, or pass --data."
    adjustments: ClassVar[tuple[str, ...]] = (
        "The reference is your own model in float64.",
        "Where a torch LSTM or RNN has two biases, their sum is trained and the second is held at zero.",
        "Keras's batch norm keeps an unbiased moving variance, as torch's does.",
    )

    def describe(self, settings: GeneratedSettings) -> dict[str, Any]:
        described = {**super().describe(settings), "factory": str(self.factory)}
        if self.training is None:
            return described
        kept = ["name", "factory", "batch_size", "seed", "learning_rate", "dropout"]
        if self.training.optimiser is None:
            kept += ADAM_SETTINGS
        own: dict[str, Any] = {"loss": self.training.loss, "optimizer": str(self.optimiser(settings))}
        own["learning_rate"] = float(f"{settings.learning_rate:.9g}")  # a scheduler's arithmetic blurs its peak
        return {name: described[name] for name in kept} | own

    def training_sentence(self, settings: GeneratedSettings) -> str:
        assert self.training is not None
        return f"The loss is {self.training.loss}, and the optimiser {self.optimiser(settings)}."

    @property
    def rolls_loops(self) -> bool:
        """Whether the tuned arms may run a Python loop through `scan`."""
        return True

    @property
    def has_loss_inside(self) -> bool:
        return self.training is not None

    def optimiser(self, settings: GeneratedSettings) -> Optimiser:
        if self.training and self.training.optimiser:
            return self.training.optimiser.with_peak_rate(settings.learning_rate)
        return super().optimiser(settings)

    def keeps_own_optimiser(self, settings: GeneratedSettings) -> bool:
        """Return whether the user's twin trains with the factory's own object. Another learning rate rules that out."""
        training = self.training
        if training is None or training.optimiser is None:
            return False
        return training.is_own_optimiser and settings.learning_rate == training.optimiser.peak_rate

    def optimiser_adjustments(self) -> list[str]:
        if self.training and self.training.optimiser:
            return self.training.optimiser.adjustments(FRAMEWORKS)
        return super().optimiser_adjustments()

    def joined_outputs(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return a job's float outputs end to end, as parity compares them."""
        return joined(outputs)

    def traced_batch(self, batch: Batch) -> Batch:
        return batch if self.training else super().traced_batch(batch)  # a job's arrays need not begin with the batch

    def twin(self, framework: str, settings: GeneratedSettings, mode: str) -> Twin:
        module = framework_module(framework, "convert.generated_twin")
        make = module.generated_twin if framework == self.generated_in else module.users_twin
        twin: Twin = make(self, settings, mode)
        return twin

    def users_program(self, framework: str) -> tuple[Any, float]:
        """Return the user's model, with its loss if it has one, and the seconds of its factory that do not count."""
        models = framework_module(framework, "convert.user_model")
        if self.training is None:
            return models.load_user_model(self.factory), 0.0
        started = time.perf_counter()
        returned = models.call_factory(self.factory)
        factory_s = time.perf_counter() - started
        load = framework_module(framework, "convert.user_job").load_objective
        return load(self.factory, self.training.objective, returned), factory_s

    def slots_in(self, tensors: Mapping[str, Any]) -> dict[str, Slot]:
        """Return where each weight lies in the user's model, given its tensors by name."""
        places = load_file(self.folder / PLACES_FILE)
        return {
            name: Slot(tensors[variable.tensor], functools.partial(np.take, indices=places[name]))
            for name, variable in self.variables.items()
        }

    def model_input(self, batch: dict[str, Any]) -> list[Any]:
        return [batch[each.key] for each in self.inputs]

    def step_values(self, settings: GeneratedSettings) -> int:
        return settings.batch_size * sum(each.values for each in self.inputs)

    def shapes(self, settings: GeneratedSettings) -> dict[str, tuple[int, ...]]:
        return {name: variable.shape for name, variable in self.variables.items()}

    def trained_shapes(self, settings: GeneratedSettings) -> dict[str, tuple[int, ...]]:
        return {name: variable.shape for name, variable in self.variables.items() if variable.trained}

    def initial_weights(self, settings: GeneratedSettings, sample: Batch) -> Tensors:
        return load_file(self.folder / WEIGHTS_FILE)

    def smaller(self, settings: GeneratedSettings) -> GeneratedSettings:
        batch_size = max(min(2, settings.batch_size), settings.batch_size // 4)
        return settings.changed({"batch_size": batch_size, "learning_rate": settings.learning_rate / 10})

    def multiply_adds(self, settings: GeneratedSettings) -> int:
        return 0  # not known, so no FLOP rate is reported


@dataclass(frozen=True, eq=False)
class KerasWorkload(GeneratedWorkload):
    """The same for a user's Keras model, whose torch twin is generated."""

    has_python_loop: bool = field(default=False, kw_only=True)
    has_loop: bool = field(default=False, kw_only=True)
    """Whether it has that or a graph loop of its own, such as an RNN layer around its own cell."""

    generated_in = "torch"
    summary = "your Keras model, and a torch twin generated from it"
    caveat = CAVEATS["tf"]
    adjustments = (
        "The reference is the generated torch twin in float64.",
        "Where Keras's LSTM or RNN has one bias, torch's second is held at zero.",
        "Batch norm's moving variance is not compared, since torch's is unbiased and Keras's is not.",
    )

    @property
    def extra_arms(self) -> tuple[str, ...]:
        return ("tf:rolled",) if self.has_python_loop else ()

    @property
    def unjudged_weights(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if name.endswith("running_var"))


@functools.cache
def fixed_targets(loss: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return seeded targets for outputs of this shape. What a step costs does not depend on their values."""
    generator = np.random.default_rng(0)
    if loss == "cross-entropy":
        if not shape or shape[-1] < 2:
            raise InputError(
                "cross-entropy needs classes along the last axis of the first output. Choose another --loss."
            )
        classes = generator.integers(shape[-1], size=(*shape[:-1], 1))
        return np.asarray(np.arange(shape[-1]) == classes, np.float32)
    if loss == "bce":
        return np.asarray(generator.random(shape) < 0.5, np.float32)
    return np.asarray(generator.standard_normal(shape), np.float32)
