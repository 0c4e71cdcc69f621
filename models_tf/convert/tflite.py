"""Converting to TFLite with builtin ops alone."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.lite.python.schema_py_generated import BuiltinOperator
from tensorflow.lite.tools import flatbuffer_utils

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
            return _with_short_names(converter.convert())
        converter.representative_dataset = examples
        # The public way to leave ops in float, QuantizationDebugger, refuses a model whose layers are all in a loop.
        converter._experimental_calibrate_only = True
        floating = [name for name in vars(BuiltinOperator) if name.isupper() and name not in _INT8_OPS]
        return bytes(mlir_quantize(converter.convert(), denylisted_ops=floating))


def _with_short_names(model: bytes) -> bytes:
    """Each tensor is named after all the ops that made it, which is most of a small file."""
    parsed = flatbuffer_utils.convert_bytearray_to_object(model)
    for graph in parsed.subgraphs:
        for number, tensor in enumerate(graph.tensors):
            if number not in (*graph.inputs, *graph.outputs):
                tensor.name = str(number).encode()
    return bytes(flatbuffer_utils.convert_object_to_bytearray(parsed))
