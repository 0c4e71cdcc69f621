"""The layers of a built model, and which elements of which torch parameters their variables hold."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from harness.naming import unique_names
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_tf import layer_map
from models_tf.convert.tensor import Weight


class TiedParameter(Exception):
    """Two different layers want one parameter. Stock layers cannot share a variable, so it must be a tensor."""

    def __init__(self, parameter: str) -> None:
        super().__init__(parameter)
        self.parameter = parameter


@dataclass(frozen=True)
class Binding:
    """A slot of a Keras layer, and the torch weight that it holds."""

    slot: Slot
    weight: Weight
    added: Weight | None = None
    """A second torch bias, where Keras has only the sum."""


@dataclass
class Variables:
    """Makes and names the layers of one model, and fills them with the graph's parameters."""

    values: Tensors
    """The graph's tensors, by node."""
    names: list[str]
    """The names that are taken."""
    layers: dict[str, keras.Layer] = field(default_factory=dict)
    bindings: dict[str, Binding] = field(default_factory=dict)
    """By neutral name."""
    _is_bound: Tensors = field(default_factory=dict)
    """For each parameter, which of its elements a layer holds."""

    def name(self, wanted: str) -> str:
        """Reserve and return a name like this one that Keras accepts and that no other layer has."""
        base = re.sub(r"[^A-Za-z0-9_]+", "_", wanted).strip("_") or "layer"
        clashing = [name for name in self.names if name.startswith(base)]
        self.names.append(unique_names([*clashing, base])[-1])
        return self.names[-1]

    def layer(
        self, kind: type, name: str, weights: Sequence[Weight], config: dict[str, Any]
    ) -> tuple[keras.Layer, bool]:
        """Return the layer with these weights and settings, and whether it is new. One without weights always is."""
        digest = hashlib.sha256(repr((kind, config)).encode())
        for weight in weights:
            digest.update(weight.parameter.encode() + weight.places.tobytes())
        key = digest.hexdigest() if weights else str(len(self.layers))
        is_new = key not in self.layers
        if is_new:
            self.layers[key] = kind(**config, name=self.name(name))
        return self.layers[key], is_new

    def bind(self, layer: keras.Layer, weights: Mapping[str, Weight | None], name: str | None = None) -> None:
        """Fill a built layer with these weights, which are by neutral role and in the neutral layouts.

        The bindings are named after the layer, or after `name`. Where the layer has no recurrent bias of its own, that
        is added to its bias.
        """
        slots = layer_map.layer_slots(layer)
        present = {role: weight for role, weight in weights.items() if weight is not None}
        second_bias = None if "recurrent_bias" in slots else present.pop("recurrent_bias", None)
        for role, weight in present.items():
            added = second_bias if role == "bias" else None
            value = self._take(weight) + (self._take(added) if added else 0)
            slot = layer_map.reshaped(slots[role], weight.shape)
            slot.variable.assign(slot.written(slot.variable.numpy(), value))
            key = unique_names([*self.bindings, f"{name or layer.name}.{slot.variable.name}"])[-1]
            self.bindings[key] = Binding(slot, weight, added)

    def _take(self, weight: Weight) -> np.ndarray:
        """Return a weight's values, and raise TiedParameter if a layer already holds any of them."""
        value = self.values[weight.parameter].reshape(-1)
        is_bound = self._is_bound.setdefault(weight.parameter, np.zeros(value.shape, bool))
        if is_bound[weight.places].any():
            raise TiedParameter(weight.parameter)
        is_bound[weight.places] = True
        return np.asarray(value[weight.places])


def weights_in(nested: Any) -> list[Weight]:
    """Return the weights in nested lists, leaving out whatever else those hold."""
    return [each for each in keras.tree.flatten(nested) if isinstance(each, Weight)]
