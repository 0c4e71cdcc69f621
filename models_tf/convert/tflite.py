"""Converts a TensorFlow function to a TFLite file that needs only builtin ops."""

import tempfile
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from models_tf import compat
from models_tf.convert.tflite_edits import with_float16_weights, with_short_names

# Only these compute in int8. Raw inputs, NaN masks, norms and loop state would not survive it.
_INT8_OPS = {"FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D"}


def convert(
    function: Callable[..., dict[str, tf.Tensor]],
    signature: list[tf.TensorSpec],
    quantisation: str | None = None,
    examples: Callable[[], Iterator[dict[str, np.ndarray]]] | None = None,
) -> bytes:
    """Return the TFLite file for a function. The quantisation `int8` needs `examples` to calibrate on."""
    module = tf.Module()
    module.run = tf.function(function, autograph=False).get_concrete_function(*signature)
    module.used = list(module.run.variables)
    with tempfile.TemporaryDirectory() as folder:
        # Going through a SavedModel freezes the variables, and keeps the names of inputs and outputs.
        tf.saved_model.save(module, folder, signatures=module.run)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.exclude_conversion_metadata = True  # no runtime reads it, and adding it rewrites the file in Python
        # By default every infinite constant becomes a finite one. Only calibration needs that.
        converter.canonicalizing_inf_as_min_max_float = quantisation == "int8"
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantisation in ("dynamic", "int8") else []
        if quantisation != "int8":
            model = with_short_names(converter.convert())
            return with_float16_weights(model) if quantisation == "float16" else model
        converter.representative_dataset = examples
        return compat.convert_with_int8_ops(converter, _INT8_OPS)
