"""The names of a Keras model's layers and variables in its graph."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from harness.naming import identifier, unique_names
from models_tf import compat
from models_tf.convert.capture.emitter import Emitter, Value


@dataclass(frozen=True)
class Handle:
    """A variable that a traced function has captured."""

    name: str
    variable: Any
    is_trained: bool

    def read(self, e: Emitter) -> Value:
        value = np.asarray(self.variable.numpy())
        if value.dtype.kind in "iub":
            return e.stored(self.name, "constant", value)
        return e.stored(self.name, "parameter", value, trained=self.is_trained)


def is_stock(value: Any) -> bool:
    """Return whether this object's class, or this function, is Keras's own."""
    owner = value if hasattr(value, "__qualname__") else type(value)
    return str(owner.__module__).startswith("keras.")


def is_whole_layer(layer: keras.Layer) -> bool:
    """Return whether a report shows the layer, and not the layers that it holds."""
    return not compat.inner_layers(layer) or isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional)


def layer_names(model: keras.Layer) -> dict[keras.Layer, str]:
    """Return a unique identifier for the model and each layer in it: its own name, if need be after its parent's."""
    counts = Counter(layer.name for layer in compat.all_layers(model))
    names = {model: model.name}
    waiting = [model]
    while waiting:
        parent = waiting.pop(0)
        for layer in compat.inner_layers(parent):
            if layer in names:
                continue
            is_part = is_stock(parent) and is_stock(layer) and not isinstance(parent, keras.Model)  # as `query` is
            needs_parent = is_part or (counts[layer.name] > 1 and parent is not model)
            names[layer] = f"{names[parent]}_{layer.name}" if needs_parent else layer.name
            waiting.append(layer)
    return dict(zip(names, unique_names(map(identifier, names.values())), strict=True))


def named_variables(model: keras.Layer) -> dict[str, keras.Variable]:
    """Return the model's weights as `LAYER.VARIABLE`. A stock cell's are named after the layer that runs it."""
    names = layer_names(model)
    for layer, name in list(names.items()):
        if isinstance(layer, keras.layers.RNN) and is_stock(layer.cell):
            names[layer.cell] = name
    found: dict[int, tuple[str, keras.Variable]] = {}
    for layer, name in names.items():
        attributes = {id(value): attribute for attribute, value in vars(layer).items()}
        for variable in compat.own_variables(layer):
            is_nameless = variable.name.startswith("variable")
            own_name = attributes.get(id(variable), variable.name) if is_nameless else variable.name
            found.setdefault(id(variable), (f"{name}.{identifier(own_name)}", variable))
    return dict(
        zip(unique_names(name for name, _ in found.values()), (each for _, each in found.values()), strict=True)
    )
