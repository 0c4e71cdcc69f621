"""Opening a Keras model that the user has saved, and making an example for it."""

import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

import models_tf.convert.loop_layer  # noqa: F401  (a model that we have ported from torch may need it)
from harness.errors import InputError, listed
from harness.naming import identifier
from harness.workers.tracebacks import first_line
from harness.workloads.signatures import Tensors
from models_tf import compat
from models_tf.convert.keras_file import DEEPEST_GRAPH

# For an axis without a size: the first of these that the model takes.
_FREE_SIZES = (32, 96, 224, 512)
_FACTORY = """\
{path} needs code of yours: {names}. Write a factory in a file that defines or imports it:

  def factory():
      model = keras.saving.load_model({path!r}, custom_objects={{{objects}}}, compile=False)
      return model, (example_input,)

Then run: twinbench port FILE.py:factory"""


def load_with_example(path: Path, allow_pickle: bool, data: Tensors, compile: bool = False) -> tuple[keras.Model, Any]:
    """Return what a factory would. `data` has the first rows of the user's arrays, if there are any."""
    model = _load(path, allow_pickle, compile)
    if not (model.built and getattr(model, "inputs", None)):
        raise InputError(f"{path} does not say what it takes. Give the model a keras.Input, and save it again.")
    generator = np.random.default_rng(0)
    for size in _FREE_SIZES:
        arrays = [_example(model, x, size, data, generator) for x in model.inputs]
        example = keras.tree.pack_sequence_as(compat.input_structure(model), arrays)
        if all(None not in x.shape[1:] for x in model.inputs) or _takes(model, example):
            break
    return model, example if keras.tree.is_nested(example) else (example,)


def _takes(model: keras.Model, example: Any) -> bool:
    try:
        model(example)
    except Exception:  # a model refuses a size in any way it likes
        return False
    return True


def _example(model: keras.Model, x: Any, free_size: int, data: Tensors, generator: np.random.Generator) -> np.ndarray:
    """Return the data's first row for an input, or else random values: tokens if it leads into an embedding."""
    shape = [size or free_size for size in x.shape]
    shape[:1] = [size or 1 for size in x.shape[:1]]
    given = next(iter(data.values())) if len(data) == len(model.inputs) == 1 else data.get(identifier(x.name))
    if given is not None and _starts_with_an_input(given, x):
        return given[: shape[0]].astype(x.dtype)
    if x.dtype == "string":
        return np.full(shape, "")
    embeddings = [layer for layer in compat.all_layers(model) if isinstance(layer, keras.layers.Embedding)]
    fed = [layer.input_dim for layer in embeddings if compat.is_called_on(layer, x)]
    if fed or "int" in x.dtype:
        tokens = min(fed or [layer.input_dim for layer in embeddings if layer.input_dim > 1] or [100])
        return generator.integers(0, tokens, shape).astype(x.dtype)
    return generator.random(shape) < 0.5 if x.dtype == "bool" else generator.standard_normal(shape, np.float32)


def _starts_with_an_input(array: np.ndarray, x: Any) -> bool:
    if array.ndim != len(x.shape) or len(array) < (x.shape[0] or 1):
        return False
    return all(size in (None, found) for size, found in zip(x.shape[1:], array.shape[1:], strict=True))


def _load(path: Path, allow_pickle: bool, compile: bool) -> keras.Model:
    sys.setrecursionlimit(DEEPEST_GRAPH)
    try:
        return keras.saving.load_model(path, compile=compile, safe_mode=not allow_pickle)
    except Exception as error:  # Keras raises many kinds
        raise _explained(path, allow_pickle, error) from error


def _explained(path: Path, allow_pickle: bool, error: Exception) -> InputError:
    try:
        parts = list(_objects(_config(path)))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return InputError(
            f"{path} is damaged, or is no whole Keras model. Save the model with model.save('model.keras'), or "
            "for a file of weights, run: twinbench port FILE.py:FACTORY --weights FILE"
        )
    if names := list(dict.fromkeys(filter(None, map(_own_name, parts)))):
        objects = ", ".join(f"{name!r}: {identifier(name.rpartition('>')[2])}" for name in names)
        return InputError(_FACTORY.format(path=str(path), names=listed(names), objects=objects))
    if not allow_pickle and any(part["class_name"] in ("Lambda", "__lambda__") for part in parts):
        return InputError(f"{path} holds Python code in a Lambda. If you trust the file, pass --allow-pickle.")
    return InputError(
        f"Keras {keras.__version__} cannot load {path} ({first_line(error)[:200]}). Write a factory that makes the "
        "model, and run: twinbench port FILE.py:FACTORY --weights FILE"
    )


def _config(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("config.json"))
    with h5py.File(path) as file:
        return json.loads(file.attrs["model_config"])


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    """Yield the entry of each layer, function and other object in a model's config."""
    if isinstance(config, dict) and "class_name" in config:
        yield config
    if isinstance(config, dict | list):
        for part in config.values() if isinstance(config, dict) else config:
            yield from _objects(part)


def _own_name(entry: dict[str, Any]) -> str | None:
    """Return the name under which Keras looks for an object that it does not have itself."""
    kind = str(entry["class_name"])
    if kind == "function":
        return None if str(entry.get("module")).startswith("keras") else str(entry["config"])
    homes = (
        keras.layers,
        keras.models,
        keras.initializers,
        keras.regularizers,
        keras.constraints,
        keras.dtype_policies,
    )
    is_stock = str(entry.get("module")).startswith("keras") or any(hasattr(home, kind) for home in homes)
    if is_stock or kind.startswith("__") or kind in ("Functional", "Policy", "TFOpLambda", "SlicingOpLambda"):
        return None
    return str(entry.get("registered_name") or kind)
