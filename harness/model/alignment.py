"""What is done to one of two hand-written models so that it computes what the other does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from harness.model.axis_orders import NO_MOVE, AxisMove, moved
from harness.model.layer_matching import Inspected
from harness.workloads.signatures import Tensors

_BETWEEN = "\t"


@dataclass(frozen=True)
class Alignment:
    weights: Path
    """A file with what each layer and buffer is given."""
    settings: Mapping[str, Mapping[str, Any]] = field(compare=False)
    """By layer: its new settings, in torch's terms."""

    @classmethod
    def of(
        cls, model: Inspected, names: Sequence[str], settings: Mapping[str, Mapping[str, Any]], path: Path
    ) -> "Alignment":
        """Save what these layers and buffers of a model hold now."""
        save_file({f"{name}{_BETWEEN}{role}": x for name in names for role, x in model.read(name).items()}, path)
        return cls(path, settings)

    def apply(self, model: Inspected) -> None:
        model.operations()
        model.buffers()
        for name, settings in self.settings.items():
            model.change(name, settings)
        by_layer: dict[str, Tensors] = {}
        for key, value in load_file(self.weights).items():
            name, _, role = key.rpartition(_BETWEEN)
            by_layer.setdefault(name, {})[role] = value
        for name, tensors in by_layer.items():
            model.write(name, tensors)


class LastStep(Enum):
    """What one model may leave to its loss, where its twin does it itself."""

    NONE = "nothing"
    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log-softmax"
    SIGMOID = "sigmoid"

    def apply(self, x: np.ndarray) -> np.ndarray:
        if self is LastStep.NONE:
            return x
        if self is LastStep.SIGMOID:
            return np.asarray(np.exp(-np.logaddexp(0, -x)))
        logarithms = x - np.logaddexp.reduce(x, axis=-1, keepdims=True)
        return np.asarray(np.exp(logarithms) if self is LastStep.SOFTMAX else logarithms)


@dataclass(frozen=True)
class OutputForm:
    """How a model's output is brought into the form in which it is compared."""

    move: AxisMove = NO_MOVE
    last_step: LastStep = LastStep.NONE

    def apply(self, output: np.ndarray) -> np.ndarray:
        return self.last_step.apply(moved(output, self.move))


def formed(outputs: Sequence[np.ndarray], forms: Sequence[OutputForm]) -> list[np.ndarray]:
    """Return the outputs, each float one in its form if it has one. `forms` counts only the float outputs."""
    waiting = iter(forms)
    return [next(waiting, OutputForm()).apply(y) if y.dtype.kind == "f" else y for y in outputs]


def joined(outputs: Sequence[np.ndarray], forms: Sequence[OutputForm] = ()) -> np.ndarray:
    """Return the float outputs end to end, each in its form if it has one."""
    floats = [output for output in outputs if output.dtype.kind == "f"]
    return np.concatenate([np.ravel(output) for output in formed(floats, forms)])


def named_operations(model: Inspected, names: Mapping[str, str]) -> list[tuple[Any, str]]:
    """Return each of the framework's layers once, under the other model's name for it if it has one."""
    named: dict[Any, str] = {}
    for name, operation in model.operations().items():
        named.setdefault(operation, names.get(name, name))
    return list(named.items())
