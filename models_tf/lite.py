"""Converting to TFLite with builtin ops alone, and with the batch and time axes free."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.lite.python.schema_py_generated import BuiltinOperator

from models_tf.frae_model import Frae

# Only these compute in int8. Raw inputs, NaN masks, norms and loop state would not survive it.
_INT8_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}


def convert(
    function: Callable[..., dict[str, tf.Tensor]],
    signature: list[tf.TensorSpec],
    quantisation: str | None = None,
    examples: Callable[[], Iterator[dict[str, np.ndarray]]] | None = None,
) -> bytes:
    """Through a SavedModel, which freezes the variables and keeps the names of inputs and outputs."""
    module = tf.Module()
    module.run = tf.function(function, autograph=False).get_concrete_function(*signature)
    module.used = list(module.run.variables)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=module.run)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantisation else []
        if quantisation == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if quantisation != "int8":
            return bytes(converter.convert())
        converter.representative_dataset = examples
        # The public way to leave ops in float, QuantizationDebugger, refuses a model whose layers are all in a loop.
        converter._experimental_calibrate_only = True
        floating = [name for name in vars(BuiltinOperator) if name.isupper() and name not in _INT8_OPS]
        return bytes(mlir_quantize(converter.convert(), denylisted_ops=floating))


@contextlib.contextmanager
def builtin_loops(model: keras.Model) -> Iterator[None]:
    """Inside the block, recurrent layers loop in a way that TFLite runs.

    Their own loops need Flex ops once the batch is dynamic, and a fused LSTM would keep its state between calls.
    """
    calls = {
        layer: partial(_recurrent, layer) for layer in model._flatten_layers() if isinstance(layer, keras.layers.RNN)
    }
    calls |= {
        layer: partial(_feedback, layer) for layer in model.layers if isinstance(layer, Frae) and not layer.unroll
    }
    for layer, call in calls.items():
        layer.call = call
    try:
        yield
    finally:
        for layer in calls:
            vars(layer).pop("call", None)


def _recurrent(layer: keras.layers.RNN, sequences: tf.Tensor, **_: Any) -> tf.Tensor:
    states = [tf.zeros([tf.shape(sequences)[0], layer.cell.units]) for _ in tf.nest.flatten(layer.cell.state_size)]
    return _loop(layer.cell, sequences, states, layer.cell.units, layer.return_sequences)


def _feedback(model: Frae, x: tf.Tensor, **_: Any) -> tf.Tensor:
    def step(frame: tf.Tensor, states: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        result = model.step(frame, states[0])
        return result["output"], [result["state"]]

    return _loop(step, x, [model.initial_state(tf.shape(x)[0])], model.channels, keep_all=True)


def _loop(step: Callable[..., Any], x: tf.Tensor, states: list[tf.Tensor], width: int, keep_all: bool) -> tf.Tensor:
    """Outputs are written into a tensor made beforehand: a TensorArray is quadratic in TFLite."""
    frames, length = tf.transpose(x, [1, 0, 2]), tf.shape(x)[1]

    def body(time: tf.Tensor, outputs: tf.Tensor, *states: tf.Tensor) -> list[tf.Tensor]:
        output, after = step(tf.gather(frames, time), list(states))
        written = dynamic_update_slice(outputs, output[None], tf.stack([time, 0, 0])) if keep_all else output[None]
        return [
            time + 1,
            *(tf.ensure_shape(new, old.shape) for new, old in zip([written, *after], [outputs, *states], strict=True)),
        ]

    empty = tf.zeros([length if keep_all else 1, tf.shape(x)[0], width])
    outputs = tf.while_loop(lambda time, *_: time < length, body, [0, empty, *states])[1]
    return tf.transpose(outputs, [1, 0, 2]) if keep_all else outputs[0]
