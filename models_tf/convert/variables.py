"""The layers of a built model, and which elements of which torch parameters their variables hold."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from harness.naming import unique_names
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_tf.convert.tensor import Weight


class Tied(Exception):
    """Two different layers want one parameter. Stock layers cannot share a variable, so it must be a tensor."""


@dataclass(frozen=True)
class Binding:
    slot: Slot
    weight: Weight
    added: Weight | None = None
    """A second torch bias, where Keras has only the sum."""


@dataclass
class Variables:
    values: Tensors
    names: list[str]
    layers: dict[str, keras.Layer] = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    """By neutral name."""
    _taken: Tensors = field(default_factory=dict)

    def name(self, wanted: str) -> str:
        base = re.sub(r"[^A-Za-z0-9_]+", "_", wanted).strip("_") or "layer"
        clashing = [name for name in self.names if name.startswith(base)]
        self.names.append(unique_names([*clashing, base])[-1])
        return self.names[-1]

    def shared(self, kind: type, wanted: str, weights: Any, config: dict[str, Any]) -> tuple[keras.Layer, bool]:
        """The layer with these weights and settings, and whether it is new."""
        digest = hashlib.sha256(repr((kind, config)).encode())
        present = [weight for weight in keras.tree.flatten(weights) if isinstance(weight, Weight)]
        for weight in present:
            digest.update(weight.parameter.encode() + weight.places.tobytes())
        key = digest.hexdigest() if present else str(len(self.layers))
        if new := key not in self.layers:
            self.layers[key] = kind(**config, name=self.name(wanted))
        return self.layers[key], new

    def bind(
        self,
        layer: keras.Layer,
        variable: Any,
        weight: Weight,
        added: Weight | None = None,
        part: Callable[[np.ndarray], np.ndarray] = lambda array: array,
    ) -> None:
        """Fill a variable, or the `part` of it, which must have the weight's elements in the weight's order."""
        value = self._take(weight) + (self._take(added) if added else 0)
        slot = Slot(variable, lambda array: part(array).reshape(weight.shape))
        variable.assign(slot.written(variable.numpy(), value))
        name = unique_names([*self.bindings, f"{layer.name}.{variable.name}"])[-1]
        self.bindings[name] = Binding(slot, weight, added)

    def _take(self, weight: Weight) -> np.ndarray:
        value = self.values[weight.parameter].reshape(-1)
        taken = self._taken.setdefault(weight.parameter, np.zeros(value.shape, bool))
        if taken[weight.places].any():
            raise Tied(weight.parameter)
        taken[weight.places] = True
        return np.asarray(value[weight.places])
