"""A Keras model's variables under their neutral names. Neutral layouts are mostly Keras's own."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from harness.workloads.contract import LayerInputs, Slot
from harness.workloads.description import Tensors


def named_layers(model: keras.Model) -> Iterator[keras.layers.Layer]:
    """The layers that have a neutral name: those with weights, looking through nested models."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from named_layers(layer)
        elif layer.weights:
            yield layer


def slots(model: keras.Model) -> dict[str, Slot]:
    return {f"{layer.name}.{role}": slot for layer in named_layers(model) for role, slot in layer_slots(layer).items()}


def layer_slots(layer: keras.layers.Layer) -> dict[str, Slot]:
    if isinstance(layer, keras.layers.MultiHeadAttention):
        found = {}
        for part in ("query", "key", "value", "output"):
            dense = getattr(layer, f"{part}_dense")
            width = int(np.prod(dense.kernel.shape[2 if part == "output" else 1 :]))
            found[f"{part}_kernel"] = Slot(dense.kernel, lambda array, width=width: array.reshape(-1, width))  # type: ignore[misc]
            found[f"{part}_bias"] = Slot(dense.bias, np.ravel)
        return found
    if isinstance(layer, keras.layers.GRU):
        cell = layer.cell
        biases = {
            "bias": Slot(cell.bias, lambda array: array[0]),
            "recurrent_bias": Slot(cell.bias, lambda array: array[1]),
        }
        return {"kernel": Slot(cell.kernel), "recurrent_kernel": Slot(cell.recurrent_kernel), **biases}
    if isinstance(layer, keras.layers.DepthwiseConv1D):
        return {"kernel": Slot(layer.kernel, lambda array: array[..., 0])}
    return {variable.name: Slot(variable) for variable in layer.weights}


def read(found: dict[str, Slot]) -> Tensors:
    return {name: slot.read(slot.variable.numpy()) for name, slot in found.items()}


def write(found: dict[str, Slot], tensors: Tensors) -> None:
    for name, slot in found.items():
        slot.variable.assign(slot.written(slot.variable.numpy(), tensors[name]))


@contextmanager
def recorded_inputs(model: keras.Model) -> Iterator[list[tuple[str, Any]]]:
    """Inside the block, each call of a named layer appends its name and first input to the list."""
    calls: list[tuple[str, Any]] = []
    before = {layer: layer.call for layer in named_layers(model)}
    for layer in before:

        def recording(inputs: Any, *args: Any, _call: Any = layer.call, _name: str = layer.name, **kwargs: Any) -> Any:
            calls.append((_name, inputs))
            return _call(inputs, *args, **kwargs)

        layer.call = recording
    try:
        yield calls
    finally:
        for layer, call in before.items():
            layer.call = call


def layer_inputs(model: keras.Model, x: np.ndarray) -> LayerInputs:
    with recorded_inputs(model) as calls:
        model(x, training=False)
    return [(name, np.asarray(inputs, np.float32)) for name, inputs in calls]
