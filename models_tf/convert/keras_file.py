"""Opening a Keras file."""

import importlib.util
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import keras
import tensorflow as tf

from harness.errors import InputError
from harness.porting.targets import LAYER_FILE
from harness.workers.tracebacks import first_line
from harness.workloads.signatures import Run
from models_tf.convert.exportable import named_outputs, run_on_arrays

DEEPEST_GRAPH = 100_000  # Keras loads a graph by recursion


def load_keras_file(path: Path) -> Any:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds
        raise InputError(
            f"{path} is damaged, or needs layers that twinbench does not have ({first_line(error)[:120]}). "
            "Save it again with model.save, its layers unchanged."
        ) from error


def open_alone(path: Path, output_names: Sequence[str]) -> Run:
    """Open the file as a user would who has nothing but the port's files. This process can then build no twin."""
    _forget_our_layers()
    _import_layer_file(path.with_name(LAYER_FILE))
    return _as_function(load_keras_file(path), output_names)


def open_with_our_layers(path: Path, output_names: Sequence[str]) -> Run:
    """Open a port's file that the user has saved again, perhaps away from its `model.py`."""
    importlib.import_module("models_tf.convert.loop_layer")
    sys.setrecursionlimit(DEEPEST_GRAPH)
    return _as_function(load_keras_file(path), output_names)


def _as_function(model: keras.Model, output_names: Sequence[str]) -> Run:
    signature = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
    traced = tf.function(named_outputs(model, output_names), signature, autograph=False)
    return lambda inputs: run_on_arrays(traced, inputs)


def _forget_our_layers() -> None:
    keras.saving.get_custom_objects().clear()
    for name in list(sys.modules):
        if name.startswith("models_tf"):
            sys.modules[name] = cast(Any, None)  # which makes importing it fail


def _import_layer_file(path: Path) -> None:
    if not path.exists():
        return
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
