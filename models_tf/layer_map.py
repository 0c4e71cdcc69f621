"""Where each Keras layer keeps its weights, under their neutral roles and in their neutral layouts.

Checkpoints, the inspection of hand-written models and the ops that build a port all read this one table. A role is a
name such as `kernel` or `bias`, and the neutral layouts are mostly Keras's own.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import layers

from harness.model.layer_trace import map_trace
from harness.naming import unique_names
from harness.workloads.contract import LayerCall, Slot, Trace
from harness.workloads.description import Tensors
from models_tf import compat

Slots = dict[str, Slot]

UNKNOWN_KIND = "parameter"
"""The kind of a layer that is not in the table. Each of its variables is then matched by itself."""
ATTENTION_PARTS = ("query", "key", "value", "output")

_SEPARABLE = layers.SeparableConv1D | layers.SeparableConv2D
_DEPTHWISE = layers.DepthwiseConv1D | layers.DepthwiseConv2D


def _by_variable_name(layer: keras.Layer) -> Slots:
    return {variable.name: Slot(variable) for variable in layer.weights}


def _grouped_kernel(kernel: np.ndarray) -> np.ndarray:
    """Turn a depthwise (taps..., channels, multiplier) into a grouped convolution's (taps..., 1, outputs)."""
    return kernel.reshape(*kernel.shape[:-2], 1, -1)


def _depthwise_slots(layer: keras.Layer) -> Slots:
    return {"kernel": Slot(layer.kernel, _grouped_kernel), "bias": Slot(layer.bias)}


def _attention_slots(layer: layers.MultiHeadAttention) -> Slots:
    """Return the four projections as dense layers, without Keras's axis for the heads."""
    found = {}
    for part in ATTENTION_PARTS:
        dense = getattr(layer, f"{part}_dense")
        input_axes = 2 if part == "output" else 1
        outputs = math.prod(dense.kernel.shape[input_axes:])
        found[f"{part}_kernel"] = Slot(dense.kernel, operator.methodcaller("reshape", -1, outputs))
        found[f"{part}_bias"] = Slot(dense.bias, np.ravel)
    return found


def _recurrent_slots(layer: keras.Layer) -> Slots:
    """Return the slots of a recurrent layer or cell. A GRU keeps its two biases as the rows of one variable."""
    cell = getattr(layer, "cell", layer)
    found = {"kernel": Slot(cell.kernel), "recurrent_kernel": Slot(cell.recurrent_kernel), "bias": Slot(cell.bias)}
    if cell.use_bias and len(cell.bias.shape) == 2:
        found["bias"] = Slot(cell.bias, operator.itemgetter(0))
        found["recurrent_bias"] = Slot(cell.bias, operator.itemgetter(1))
    return found


# The classes, their neutral kind, and the function that finds their slots.
_TABLE: list[tuple[Any, str, Callable[[keras.Layer], Slots]]] = [
    (layers.Dense, "dense", _by_variable_name),
    (layers.Conv1D | layers.Conv2D | layers.Conv3D | _SEPARABLE, "convolution", _by_variable_name),
    (_DEPTHWISE, "convolution", _depthwise_slots),
    (
        layers.Conv1DTranspose | layers.Conv2DTranspose | layers.Conv3DTranspose,
        "transposed convolution",
        _by_variable_name,
    ),
    (layers.Embedding, "embedding", _by_variable_name),
    (layers.BatchNormalization, "batch norm", _by_variable_name),
    (layers.LayerNormalization, "layer norm", _by_variable_name),
    (layers.GroupNormalization, "group norm", _by_variable_name),
    (layers.MultiHeadAttention, "attention", _attention_slots),
    (layers.LSTM | layers.LSTMCell, "lstm", _recurrent_slots),
    (layers.GRU | layers.GRUCell, "gru", _recurrent_slots),
    (layers.SimpleRNN | layers.SimpleRNNCell, "rnn", _recurrent_slots),
]


def layer_kind(layer: keras.Layer) -> str:
    """Return the neutral name for what the layer is, such as `dense` or `batch norm`."""
    return next((kind for classes, kind, _ in _TABLE if isinstance(layer, classes)), UNKNOWN_KIND)


def layer_slots(layer: keras.Layer) -> Slots:
    """Return the weights that a built layer has, by role."""
    find = next((find for classes, _, find in _TABLE if isinstance(layer, classes)), _by_variable_name)
    return _present(find(layer))


def neutral_layers(layer: keras.Layer) -> dict[str, Slots]:
    """Return the slots of each neutral layer that this one stands for, by the suffix of its name.

    Most stand for one, which has no suffix. A separable convolution is two, as it is in torch.
    """
    if layer_kind(layer) == UNKNOWN_KIND:
        variables = compat.own_trainable_variables(layer)
        names = unique_names([f".{variable.name}" for variable in variables])
        return {name: {"value": Slot(variable, np.squeeze)} for name, variable in zip(names, variables, strict=True)}
    if isinstance(layer, _SEPARABLE):
        return {
            ".depthwise": {"kernel": Slot(layer.depthwise_kernel, _grouped_kernel)},
            ".pointwise": _present({"kernel": Slot(layer.pointwise_kernel), "bias": Slot(layer.bias)}),
        }
    return {"": layer_slots(layer)}


def _present(found: Slots) -> Slots:
    return {role: slot for role, slot in found.items() if slot.variable is not None}


def named_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """Yield the layers that a checkpoint names: those with weights, looking through nested models."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from named_layers(layer)
        elif layer.weights:
            yield layer


def slots(model: keras.Model) -> Slots:
    """Return all of a model's weights as a checkpoint stores them, by `LAYER.ROLE`."""
    found = {}
    for layer in named_layers(model):
        for role, slot in layer_slots(layer).items():
            if role == "kernel" and isinstance(layer, layers.DepthwiseConv1D):
                slot = reshaped(slot, (layer.kernel_size[0], -1))  # a checkpoint has (taps, channels)
            found[f"{layer.name}.{role}"] = slot
    return found


def reshaped(slot: Slot, shape: tuple[int, ...]) -> Slot:
    """Return a slot for the same elements in the same order, with another shape."""
    return Slot(slot.variable, lambda array: slot.layout(array).reshape(shape))


def read(found: Slots) -> Tensors:
    """Return the values of these slots, in their neutral layouts."""
    return {name: slot.read(slot.variable.numpy()) for name, slot in found.items()}


def write(found: Slots, tensors: Tensors) -> None:
    """Assign to each slot the tensor of its name, which is in the neutral layout."""
    for name, slot in found.items():
        slot.variable.assign(slot.written(slot.variable.numpy(), tensors[name]))


@contextmanager
def recorded_inputs(model: keras.Model) -> Iterator[Trace]:
    """Yield a list to which each call of a named layer, inside the block, appends its name and first input."""
    calls: Trace = []
    originals = {layer: layer.call for layer in named_layers(model)}

    def record(layer: keras.Layer, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        calls.append(LayerCall(layer.name, inputs=inputs))
        return originals[layer](inputs, *args, **kwargs)

    for layer in originals:
        layer.call = functools.partial(record, layer)
    try:
        yield calls
    finally:
        for layer, call in originals.items():
            layer.call = call


def layer_inputs(model: keras.Model, x: Any) -> Trace:
    """Run the model on `x` in inference mode, and return what each named layer received, in the order of the calls."""
    with recorded_inputs(model) as calls:
        model(x, training=False)
    return as_arrays(calls)


def as_arrays(trace: Trace) -> Trace:
    """Return the trace with float arrays in the place of its tensors."""
    return map_trace(lambda tensor: np.asarray(tensor, np.float32), trace)
