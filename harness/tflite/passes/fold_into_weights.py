"""The pass that folds a batch norm, a bias or a ReLU into the convolution or dense layer before it.

The converter does so unless a reshape lies between them, as it does after a 1-D convolution with a free axis.
"""

import math

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import ABSENT, RESHAPES, Op, Subgraph, Tensor

_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D")
_ACTIVATIONS = {"RELU": ActivationFunctionType.RELU, "RELU6": ActivationFunctionType.RELU6}


def fold_into_weights(graph: Subgraph) -> None:
    for_each_op(graph, ("MUL", "ADD", *_ACTIVATIONS), _fold)


def _fold(editor: Editor, op: Op) -> None:
    x = op.inputs[0]
    layer = _layer_behind(editor, x)
    if layer is None:
        return
    if op.kind not in _ACTIVATIONS:
        operand = _for_each_channel(op.inputs[1], x, layer)
        if operand is None:
            return
        _change_weights(layer, op.kind, operand)
    layer.options.fusedActivationFunction = _ACTIVATIONS.get(op.kind, op.activation)
    editor.bypass(op, x)


def _layer_behind(editor: Editor, x: Tensor) -> Op | None:
    """Return the layer whose result the tensor is, but for its shape, if nothing else reads that."""
    while reshape := editor.private_producer(x, *RESHAPES):
        x = reshape.inputs[0]
    layer = editor.private_producer(x, *_LAYERS)
    if layer is None or layer.activation or not x.is_float:
        return None
    return layer if all(each is ABSENT or each.value is not None for each in layer.inputs[1:]) else None


def _channels(layer: Op) -> int:
    return (layer.inputs[1].shape or ())[layer.channel_axis]


def _for_each_channel(operand: Tensor, x: Tensor, layer: Op) -> np.ndarray | None:
    """Return a constant as one value for each of the layer's channels, if that is how it meets `x`."""
    values, channels = operand.value, _channels(layer)
    if values is None or x.shape is None or values.ndim > len(x.shape) or not np.isfinite(values).all():
        return None
    if values.size == 1:
        return np.full(channels, values.item(), np.float32)
    own = values.shape[next(axis for axis, size in enumerate(values.shape) if size != 1) :]
    return values.reshape(-1) if own == x.shape[-len(own) :] and math.prod(own) == channels else None


def _change_weights(layer: Op, kind: str, operand: np.ndarray) -> None:
    x, weights, bias = [*layer.inputs, ABSENT][:3]
    assert weights.value is not None
    offset = np.zeros_like(operand) if bias.value is None else bias.value
    if kind == "ADD":
        layer.inputs = [x, weights, Tensor.constant(offset + operand)]
        return
    factor = operand if layer.kind == "DEPTHWISE_CONV_2D" else operand.reshape(-1, *[1] * (weights.value.ndim - 1))
    layer.inputs = [x, Tensor.constant(weights.value * factor), Tensor.constant(offset * operand)]
