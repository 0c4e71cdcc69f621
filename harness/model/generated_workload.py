"""A user's torch model and the Keras twin generated from it, as a workload.

An example's inputs lie flat in one window, so that the plan, the pipelines and the clock are those of any workload.
"""

import functools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

from harness.data.windows import Batch
from harness.errors import InputError
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.settings import TrainingSettings, setting

LOSSES = ("mse", "l1", "cross-entropy", "bce")
LAYOUT_FILE, WEIGHTS_FILE, PLACES_FILE = "twin.json", "initial.safetensors", "places.safetensors"
ROW = 64


class Packed(NamedTuple):
    """One input of the model, within an example's flat values."""

    start: int
    shape: list[int]
    """Without the batch."""
    dtype: str
    batch_axis: int | None
    """None if all examples share it."""


class Variable(NamedTuple):
    """A weight in the Keras twin's layout. `PLACES_FILE` says where its elements lie in the torch tensor."""

    shape: list[int]
    tensor: str
    trained: bool
    folded: str | None
    """A second torch bias, which is held at zero because Keras has only the sum."""


@dataclass(frozen=True)
class Layout:
    inputs: list[Packed]
    variables: dict[str, Variable]


@dataclass(frozen=True)
class UserSettings(TrainingSettings):
    batch_size: int = 32
    last_batch: str = "drop"
    # At 1e-8, Adam makes full steps of the rounding noise that is the gradient of a bias before batch norm.
    epsilon: float = 1e-5
    loss: str = setting("mse", "against fixed targets; classes lie along the last axis", choices=LOSSES)
    dropout: bool = setting(True, "false turns all dropout off")
    factory: str = setting("", "FILE.py:FACTORY")
    folder: str = setting("", "where its graph and layout lie")


class GeneratedWorkload(TrainableWorkload):
    name = "model"
    summary = "your torch model, and a Keras twin generated from it"
    defaults = UserSettings()
    caveat = "The Keras twin was generated from your torch model; one written by hand may be faster or slower."
    parity_changes = {"dropout": False}  # noqa: RUF012
    adjustments = (
        "The reference is your own model in float64.",
        "Where a torch LSTM or RNN has two biases, their sum is trained and the second is held at zero.",
        "Keras's batch norm keeps an unbiased moving variance, as torch's does.",
    )

    @property
    def module(self) -> str:
        return "convert.generated_twin"

    def describe(self, settings: UserSettings) -> dict[str, Any]:
        return {name: value for name, value in super().describe(settings).items() if name != "folder"}

    def step_values(self, settings: UserSettings) -> int:
        return settings.batch_size * settings.window * ROW

    def shapes(self, settings: UserSettings) -> dict[str, tuple[int, ...]]:
        return {name: tuple(variable.shape) for name, variable in layout_of(settings).variables.items()}

    def trained_shapes(self, settings: UserSettings) -> dict[str, tuple[int, ...]]:
        variables = layout_of(settings).variables
        return {name: shape for name, shape in self.shapes(settings).items() if variables[name].trained}

    def initial_weights(self, settings: UserSettings, sample: Batch) -> Tensors:
        return load_file(Path(settings.folder, WEIGHTS_FILE))

    def smaller(self, settings: UserSettings) -> UserSettings:
        changes = {"batch_size": max(min(2, settings.batch_size), settings.batch_size // 4)}
        return settings.changed(changes | {"learning_rate": settings.learning_rate / 10})

    def multiply_adds(self, settings: UserSettings) -> int:
        return 0


def layout_of(settings: UserSettings) -> Layout:
    fields = json.loads(Path(settings.folder, LAYOUT_FILE).read_text())
    variables = {name: Variable(*variable) for name, variable in fields["variables"].items()}
    return Layout([Packed(*packed) for packed in fields["inputs"]], variables)


@functools.cache
def targets(loss: str, shape: tuple[int, ...]) -> np.ndarray:
    """Fixed, since what a step costs does not depend on them."""
    generator = np.random.default_rng(0)
    if loss == "cross-entropy":
        if not shape or shape[-1] < 2:
            raise InputError(
                "cross-entropy needs classes along the last axis of the first output. Choose another --loss."
            )
        return np.asarray(np.arange(shape[-1]) == generator.integers(shape[-1], size=(*shape[:-1], 1)), np.float32)
    return np.asarray(generator.random(shape) < 0.5 if loss == "bce" else generator.standard_normal(shape), np.float32)


GENERATED_WORKLOAD = GeneratedWorkload()
