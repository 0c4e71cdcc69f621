"""How some layers are called while a model is converted, so that TFLite runs them, and runs them fast.

Their own loops need Flex ops once the batch is dynamic, and a fused LSTM would keep its state between calls.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import layers
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from models_tf.convert.loop_layer import Loop
from models_tf.twins.frae_model import Frae

# An iteration of a TFLite loop costs more than a small step does. Where the length is fixed, a loop is unrolled if that
# takes few ops, and else takes several frames in each iteration.
_UNROLLED_OPS, _OPS_OF_A_CELL, _FRAMES_IN_AN_ITERATION = 2000, 20, 25

Tensors = list[tf.Tensor]
Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]
"""From frames and carried values to the next carried values and results."""


# Keras writes these with ops that TFLite lacks, or that stop its converter.
# They cover only our own uses: `nonzero` and `scatter_update` on flat tensors, and `argsort` along the last axis.
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Add": lambda op, x1, x2: _sum(x1, x2),
    "Argmax": lambda op, x: tf.argmax(x, op.axis, tf.int32),
    "Argmin": lambda op, x: tf.argmin(x, op.axis, tf.int32),
    "Argsort": lambda op, x: tf.math.top_k(-x, tf.shape(x)[-1]).indices,
    "ScatterUpdate": lambda op, inputs, indices, updates: _scattered(inputs, indices[:, 0], updates, op.reduction),
    "Nonzero": lambda op, x: (tf.cast(tf.reshape(tf.where(x), [-1]), tf.int32),),
}


@contextlib.contextmanager
def builtin_calls(model: keras.Model) -> Iterator[None]:
    replaced: list[tuple[Any, str, Callable[..., Any]]] = []
    for layer in model._flatten_layers():
        if isinstance(layer, layers.RNN):
            replaced.append((layer, "call", _recurrent))
        elif isinstance(layer, Loop):
            replaced.append((layer, "call", _loop))
        elif isinstance(layer, Frae) and not layer.unroll:
            replaced.append((layer, "call", _feedback))
        elif isinstance(layer, layers.Embedding):
            replaced.append((layer, "call", _embedding))
        elif isinstance(layer, layers.Conv3D) or (
            isinstance(layer, layers.Conv1D | layers.Conv2D) and layer.groups > 1
        ):
            replaced.append((layer, "convolution_op", _grouped))
        for each in layer.operations if isinstance(layer, keras.Function) else ():
            if type(each).__name__ in _OPERATIONS:
                replaced.append((each, "call", _OPERATIONS[type(each).__name__]))
    for layer, method, function in replaced:
        setattr(layer, method, partial(function, layer))
    try:
        yield
    finally:
        for layer, method, _ in replaced:
            vars(layer).pop(method, None)


def _sum(*terms: Any) -> tf.Tensor:
    dtype = keras.backend.result_type(*(getattr(term, "dtype", type(term)) for term in terms))
    return tf.add(*(keras.ops.convert_to_tensor(term, dtype) for term in terms))


def _scattered(x: tf.Tensor, places: tf.Tensor, updates: tf.Tensor, reduction: str | None) -> tf.Tensor:
    """Of several values for one place, the last is written."""
    if reduction is None:
        writers = tf.math.unsorted_segment_max(tf.range(tf.size(places)), places, tf.size(x))
        return tf.where(writers >= 0, tf.gather(updates, tf.maximum(writers, 0)), x)
    join, reduce = {
        "add": (tf.add, tf.math.unsorted_segment_sum),
        "max": (tf.maximum, tf.math.unsorted_segment_max),
        "min": (tf.minimum, tf.math.unsorted_segment_min),
    }[reduction]
    return join(x, reduce(updates, places, tf.size(x)))


def _embedding(layer: layers.Embedding, inputs: tf.Tensor) -> tf.Tensor:
    """Without Keras's three ops for negative indices."""
    return tf.gather(layer.embeddings.value.read_value(), tf.cast(inputs, tf.int32))


def _grouped(layer: Any, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """Keras would call XLA for groups, and dilate three axes with an op that TFLite lacks."""
    pieces = zip(tf.split(inputs, layer.groups, -1), tf.split(kernel, layer.groups, -1), strict=True)
    options: dict[str, Any] = {
        "strides": layer.strides,
        "padding": layer.padding.upper(),
        "dilations": layer.dilation_rate,
    }
    if layer.rank == 3:
        options |= {key: [1, *options[key], 1] for key in ("strides", "dilations")}
    return tf.concat(
        [(tf.nn.conv3d if layer.rank == 3 else tf.nn.convolution)(*pair, **options) for pair in pieces], -1
    )


def _recurrent(layer: layers.RNN, sequences: tf.Tensor, initial_state: Any = None, mask: Any = None, **_: Any) -> Any:
    """The input's share of every frame is one product before the loop."""
    cell = layer.cell
    is_gru = isinstance(cell, layers.GRUCell)
    bias, recurrent_bias = tf.unstack(cell.bias) if is_gru and cell.use_bias else (cell.bias, None)
    given = [sequences] if mask is None else [sequences, tf.expand_dims(tf.cast(mask, tf.float32), 2)]
    given = [tf.transpose(each, [1, 0, 2]) for each in given]
    x, *present = [tf.reverse(each, [0]) for each in given] if layer.go_backwards else given

    def step(frames: Tensors, before: Tensors) -> tuple[Tensors, Tensors]:
        after = _next_states(cell, frames[0], _affine(before[0], cell.recurrent_kernel, recurrent_bias), before)
        if present:
            after = [tf.where(frames[1] > 0, new, old) for new, old in zip(after, before, strict=True)]
        return after, after[:1] if layer.return_sequences else []

    zeros = [tf.zeros([tf.shape(x)[1], cell.units]) for _ in tf.nest.flatten(cell.state_size)]
    first = zeros if initial_state is None else tf.nest.flatten(initial_state)
    states, outputs = _looping(x, _OPS_OF_A_CELL)(step, [_affine(x, cell.kernel, bias), *present], first)
    output = tf.transpose(outputs[0], [1, 0, 2]) if layer.return_sequences else states[0]
    return (output, *states) if layer.return_state else output


def _next_states(cell: Any, frame: tf.Tensor, fed: tf.Tensor, states: Tensors) -> Tensors:
    """`frame` and `fed` have been through the cell's two kernels."""
    if isinstance(cell, layers.GRUCell):
        gated = 2 * cell.units
        update, reset = tf.split(tf.sigmoid(frame[:, :gated] + fed[:, :gated]), 2, 1)
        new = tf.tanh(frame[:, gated:] + reset * fed[:, gated:])
        return [new + update * (states[0] - new)]
    if isinstance(cell, layers.LSTMCell):
        admit, forget, new, emit = tf.split(frame + fed, 4, 1)
        memory = tf.sigmoid(forget) * states[1] + tf.sigmoid(admit) * tf.tanh(new)
        return [tf.sigmoid(emit) * tf.tanh(memory), memory]
    return [cell.activation(frame + fed)]


def _affine(x: tf.Tensor, kernel: Any, bias: Any) -> tf.Tensor:
    product = tf.matmul(x, tf.convert_to_tensor(kernel))
    return product if bias is None else product + tf.convert_to_tensor(bias)


def _feedback(model: Frae, x: tf.Tensor, **_: Any) -> tf.Tensor:
    def step(frames: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        result = model.step(frames[0], states[0])
        return [result["state"]], [result["output"]]

    (outputs,) = _scan(step, [tf.transpose(x, [1, 0, 2])], [model.initial_state(tf.shape(x)[0])])[1]
    return tf.transpose(outputs, [1, 0, 2])


def _loop(layer: Loop, inputs: Tensors, **_: Any) -> Tensors:
    sequences, first, shared = layer.split(inputs)
    run = _looping(sequences[0], len(layer.step.operations))
    last, results = run(lambda frames, carried: layer.advance([*frames, *carried, *shared], False), sequences, first)
    return [*last, *results]


def _looping(sequence: tf.Tensor, ops: int) -> Callable[[Step, Tensors, Tensors], tuple[Tensors, Tensors]]:
    return _unrolled if 0 < (sequence.shape[0] or 0) * ops <= _UNROLLED_OPS else _scan


def _unrolled(step: Step, sequences: Tensors, carried: Tensors) -> tuple[Tensors, Tensors]:
    steps = []
    for frames in zip(*map(tf.unstack, sequences), strict=True):
        carried, results = step(list(frames), carried)
        steps.append(results)
    return carried, [tf.stack(results) for results in zip(*steps, strict=True)]


def _scan(step: Step, sequences: Tensors, first: Tensors) -> tuple[Tensors, Tensors]:
    """Time is the first axis. Results go into tensors made beforehand: a TensorArray is quadratic in TFLite."""
    fixed, length = sequences[0].shape[0], tf.shape(sequences[0])[0]
    sizes = range(1, min(_FRAMES_IN_AN_ITERATION, fixed // 2) + 1) if fixed else ()
    together = max((size for size in sizes if not fixed % size), default=1)

    def body(time: tf.Tensor, carried: Tensors, stacks: Tensors) -> tuple[Any, ...]:
        if together == 1:
            after, results = step([tf.gather(each, time) for each in sequences], carried)
            results = [result[None] for result in results]
        else:
            after, results = _unrolled(
                step, [tf.gather(each, time + tf.range(together)) for each in sequences], carried
            )
        pairs = zip(stacks, results, strict=True)
        written = [
            dynamic_update_slice(stack, rows, tf.stack([time, *[0] * (stack.shape.rank - 1)])) for stack, rows in pairs
        ]
        for new, old in zip([*after, *written], [*carried, *stacks], strict=True):
            new.set_shape(old.shape)
        return time + together, after, written

    examples = step([each[0] for each in sequences], first)[1]  # only for their shapes
    empty = [tf.zeros([length, *keras.ops.shape(example)], example.dtype) for example in examples]
    _, last, stacks = tf.while_loop(lambda time, *_: time < length, body, (0, first, empty))
    return last, stacks
