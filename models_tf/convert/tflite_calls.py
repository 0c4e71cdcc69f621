"""Replaces the calls of some layers and ops while a model is converted, so that TFLite runs them, and runs them fast.

Keras's own loops need Flex ops once the batch is dynamic, and a fused LSTM would keep its state between calls.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import layers

from models_tf import compat, layer_map
from models_tf.compat import OperationKind
from models_tf.convert.loop_layer import Loop
from models_tf.convert.tflite_loops import TensorList, scan, scan_or_unroll
from models_tf.twins.frae_model import Frae
from models_tf.twins.search_codec import SearchCodec

_OPS_OF_A_CELL = 20

# Keras writes these with ops that TFLite lacks, that stop its converter, or that it computes coarsely. They cover only
# our own uses: `nonzero` and `scatter_update` on flat tensors, `argsort` along the last axis, and `bincount` for the
# length of its result.
_OPERATIONS: dict[OperationKind | None, Callable[..., Any]] = {
    OperationKind.ADD: lambda op, x1, x2: _add(x1, x2),
    OperationKind.ARGMAX: lambda op, x: tf.argmax(x, compat.operation_axis(op), tf.int32),
    OperationKind.ARGMIN: lambda op, x: tf.argmin(x, compat.operation_axis(op), tf.int32),
    OperationKind.ARGSORT: lambda op, x: tf.math.top_k(-x, tf.shape(x)[-1]).indices,
    OperationKind.BINCOUNT: lambda op, x: tf.zeros(x + 1, tf.int32),
    OperationKind.EXPM1: lambda op, x: tf.tanh(x / 2) * (tf.exp(x) + 1),
    OperationKind.LOG1P: lambda op, x: _log1p(x),
    OperationKind.SCATTER_UPDATE: lambda op, inputs, indices, updates: _scatter(
        inputs, indices[:, 0], updates, compat.scatter_reduction(op)
    ),
    OperationKind.NONZERO: lambda op, x: (tf.cast(tf.reshape(tf.where(x), [-1]), tf.int32),),
}


class _Replacement(NamedTuple):
    owner: keras.Operation
    method: str
    function: Callable[..., Any]
    """Takes the owner, and then the method's arguments."""


@contextlib.contextmanager
def builtin_calls(model: keras.Model) -> Iterator[None]:
    """Make the model use only what TFLite has built in, inside the block."""
    replacements = [each for layer in compat.all_layers(model) for each in _replacements(layer)]
    for owner, method, function in replacements:
        setattr(owner, method, partial(function, owner))
    try:
        yield
    finally:
        for owner, method, _ in replacements:
            vars(owner).pop(method, None)


def _replacements(layer: keras.Layer) -> Iterator[_Replacement]:
    """Yield what must be replaced in the layer itself and, in a functional model, in its ops."""
    is_grouped = isinstance(layer, layers.Conv1D | layers.Conv2D) and layer.groups > 1
    if isinstance(layer, layers.RNN):
        yield _Replacement(layer, "call", _call_recurrent)
    elif isinstance(layer, Loop):
        yield _Replacement(layer, "call", _call_loop)
    elif isinstance(layer, Frae | SearchCodec) and not layer.unroll:
        yield _Replacement(layer, "call", _call_frae)
    elif isinstance(layer, layers.Embedding):
        yield _Replacement(layer, "call", _call_embedding)
    elif is_grouped or isinstance(layer, layers.Conv3D):
        yield _Replacement(layer, "convolution_op", _convolve_by_group)
    if isinstance(layer, keras.Function):
        for operation in layer.operations:
            if function := _OPERATIONS.get(compat.operation_kind(operation)):
                yield _Replacement(operation, "call", function)


def _add(*terms: Any) -> tf.Tensor:
    dtype = keras.backend.result_type(*(getattr(term, "dtype", type(term)) for term in terms))
    return tf.add(*(keras.ops.convert_to_tensor(term, dtype) for term in terms))


def _log1p(x: tf.Tensor) -> tf.Tensor:
    """Near 0, take the series of 2 atanh(x / (2 + x)). The converter's log(1 + x) loses all digits there."""
    ratio = x / (2 + x)
    square = ratio * ratio
    series = ratio * (2 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))
    return tf.where(tf.abs(x) < 0.25, series, tf.math.log(1 + x))


def _scatter(x: tf.Tensor, places: tf.Tensor, updates: tf.Tensor, reduction: str | None) -> tf.Tensor:
    """Return a flat tensor with updates at these places. Without a reduction, the last update of a place is written."""
    if reduction is None:
        writers = tf.math.unsorted_segment_max(tf.range(tf.size(places)), places, tf.size(x))
        padded = tf.pad(updates, [[0, 1]])  # there may be no update
        return tf.where(writers >= 0, tf.gather(padded, tf.maximum(writers, 0)), x)
    join, reduce = {
        "add": (tf.add, tf.math.unsorted_segment_sum),
        "mul": (tf.multiply, tf.math.unsorted_segment_prod),
        "max": (tf.maximum, tf.math.unsorted_segment_max),
        "min": (tf.minimum, tf.math.unsorted_segment_min),
    }[reduction]
    return join(x, reduce(updates, places, tf.size(x)))


def _call_embedding(layer: layers.Embedding, inputs: tf.Tensor) -> tf.Tensor:
    """Look the rows up without Keras's three ops for negative indices. A table of one row holds a constant."""
    table = layer.embeddings.value.read_value()
    return table if layer.input_dim == 1 and inputs.shape == [1] else tf.gather(table, tf.cast(inputs, tf.int32))


def _convolve_by_group(layer: Any, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """Convolve each group alone. Keras would call XLA for groups, and dilate in 3-D with an op that TFLite lacks."""
    if layer.rank == 3:
        convolve = partial(tf.nn.conv3d, strides=[1, *layer.strides, 1], dilations=[1, *layer.dilation_rate, 1])
    else:
        convolve = partial(tf.nn.convolution, strides=layer.strides, dilations=layer.dilation_rate)
    groups = zip(tf.split(inputs, layer.groups, -1), tf.split(kernel, layer.groups, -1), strict=True)
    return tf.concat([convolve(x, weights, padding=layer.padding.upper()) for x, weights in groups], -1)


def _call_recurrent(
    layer: layers.RNN, sequences: tf.Tensor, initial_state: Any = None, mask: Any = None, **_: Any
) -> Any:
    """Run an LSTM, GRU or simple RNN. The input's share of every frame is one product before the loop."""
    cell = layer.cell
    weights = {role: slot.layout(slot.variable) for role, slot in layer_map.layer_slots(layer).items()}
    given = [sequences]
    if mask is not None:
        given.append(tf.expand_dims(tf.cast(mask, tf.float32), 2))
    given = [tf.transpose(each, [1, 0, 2]) for each in given]
    if layer.go_backwards:
        given = [tf.reverse(each, [0]) for each in given]
    x, *masks = given

    def step(frames: TensorList, before: TensorList) -> tuple[TensorList, TensorList]:
        fed_back = _affine(before[0], weights["recurrent_kernel"], weights.get("recurrent_bias"))
        after = _next_states(cell, frames[0], fed_back, before)
        if masks:
            after = [tf.where(frames[1] > 0, new, old) for new, old in zip(after, before, strict=True)]
        results = after[:1] if layer.return_sequences else []
        return after, results

    if initial_state is None:
        first = [tf.zeros([tf.shape(x)[1], cell.units]) for _ in tf.nest.flatten(cell.state_size)]
    else:
        first = tf.nest.flatten(initial_state)
    projected = _affine(x, weights["kernel"], weights.get("bias"))
    states, outputs = scan_or_unroll(step, [projected, *masks], first, _OPS_OF_A_CELL)
    output = tf.transpose(outputs[0], [1, 0, 2]) if layer.return_sequences else states[0]
    return (output, *states) if layer.return_state else output


def _next_states(cell: Any, frame: tf.Tensor, fed_back: tf.Tensor, states: TensorList) -> TensorList:
    """Return a cell's next states. `frame` has been through its kernel, and `fed_back` through its recurrent one."""
    if isinstance(cell, layers.GRUCell):
        gated = 2 * cell.units
        update, reset = tf.split(tf.sigmoid(frame[:, :gated] + fed_back[:, :gated]), 2, 1)
        new = tf.tanh(frame[:, gated:] + reset * fed_back[:, gated:])
        return [new + update * (states[0] - new)]
    if isinstance(cell, layers.LSTMCell):
        input_gate, forget_gate, new, output_gate = tf.split(frame + fed_back, 4, 1)
        memory = tf.sigmoid(forget_gate) * states[1] + tf.sigmoid(input_gate) * tf.tanh(new)
        return [tf.sigmoid(output_gate) * tf.tanh(memory), memory]
    return [cell.activation(frame + fed_back)]


def _affine(x: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
    product = tf.matmul(x, tf.convert_to_tensor(kernel))
    return product if bias is None else product + tf.convert_to_tensor(bias)


def _call_frae(model: Frae | SearchCodec, x: tf.Tensor, **_: Any) -> tf.Tensor:
    def step(frames: TensorList, states: TensorList) -> tuple[TensorList, TensorList]:
        result = model.step(frames[0], states[0])
        return [result["state"]], [result["output"]]

    (outputs,) = scan(step, [tf.transpose(x, [1, 0, 2])], [model.initial_state(tf.shape(x)[0])])[1]
    return tf.transpose(outputs, [1, 0, 2])


def _call_loop(layer: Loop, inputs: TensorList, **_: Any) -> TensorList:
    sequences, first, shared = layer.split(inputs)

    def step(frames: TensorList, carried: TensorList) -> tuple[TensorList, TensorList]:
        return layer.advance([*frames, *carried, *shared], training=False)

    last, results = scan_or_unroll(step, sequences, first, len(layer.step.operations))
    return [*last, *results]
