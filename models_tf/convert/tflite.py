"""Converts a TensorFlow function to a float32 TFLite file that needs only builtin ops."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from harness.graph.layer_names import scope_name


def convert(function: Callable[..., dict[str, tf.Tensor]], signature: list[tf.TensorSpec]) -> bytes:
    module = tf.Module()
    module.run = tf.function(function, autograph=False).get_concrete_function(*signature)
    module.used = list(module.run.variables)
    with tempfile.TemporaryDirectory() as folder:
        # Going through a SavedModel freezes the variables, and keeps the names of inputs and outputs.
        tf.saved_model.save(module, folder, signatures=module.run)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        converter.exclude_conversion_metadata = True  # no runtime reads it, and adding it rewrites the file in Python
        converter.canonicalizing_inf_as_min_max_float = False  # or every infinite constant would become a finite one
        return bytes(converter.convert())


@contextlib.contextmanager
def numbered_scopes(operations: Sequence[keras.Operation]) -> Iterator[None]:
    """Trace each operation under a name scope with its number, inside the block."""
    own_calls = [vars(operation).get("call") for operation in operations]
    for number, operation in enumerate(operations):
        vars(operation)["call"] = _in_scope(operation.call, scope_name(number))
    try:
        yield
    finally:
        for operation, call in zip(operations, own_calls, strict=True):
            del vars(operation)["call"]
            if call:
                vars(operation)["call"] = call


def _in_scope(call: Callable[..., Any], name: str) -> Callable[..., Any]:
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with tf.name_scope(name):
            return call(*args, **kwargs)

    return scoped
