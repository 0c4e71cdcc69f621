"""Pickling a caller's live Keras model for a worker.

Keras's own pickling finds only classes that can be imported or were registered, which a script's or a notebook's are
not. Here a layer travels as its config, with those classes and functions, its plain attributes and its weights.
"""

import pickle
from typing import Any

import cloudpickle
import keras
import numpy as np

from models_tf import compat
from models_tf.convert.user_job import NO_LONGER_COMPILED

_PLAIN = (bool, int, float, str, np.ndarray)


def reduce(value: Any) -> Any:
    """Return how to rebuild the value, as `__reduce__` does, or `NotImplemented` if pickle needs no help with it."""
    if not isinstance(value, keras.Layer):
        return NotImplemented
    layers = compat.all_layers(value)
    config = keras.saving.serialize_keras_object(value)
    config.pop("compile_config", None)
    lambdas = {layer.name: layer.function for layer in layers if isinstance(layer, keras.layers.Lambda)}
    _name_lambdas(config)
    custom_objects = {_lambda_key(name): function for name, function in lambdas.items()}
    for layer in layers:
        for used in (type(layer), getattr(layer, "activation", None)):
            if hasattr(used, "__name__") and not used.__module__.startswith("keras."):
                custom_objects[keras.saving.get_registered_name(used)] = used
    arguments = config, custom_objects, list(map(_plain_attributes, layers)), value.get_weights()
    if getattr(value, "compiled", False):
        return _rebuild_compiled, (_compile_settings(value), *arguments)
    return _rebuild, arguments


def _compile_settings(model: keras.Model) -> bytes:
    """Return the model's loss and optimiser, pickled by themselves: a port must not fail for their sake."""
    try:
        if model.optimizer is not None and compat.excludes_from_decay(model.optimizer):  # its config lacks that
            return b""
        config = model.get_compile_config() | {"metrics": None, "weighted_metrics": None}
        parts = [*keras.tree.flatten(model.loss), model.optimizer and compat.schedule_of(model.optimizer)]
        used = [part if hasattr(part, "__name__") else type(part) for part in parts if callable(part)]
        return cloudpickle.dumps((config, {keras.saving.get_registered_name(each): each for each in used}))
    except Exception:  # the user's own classes fail in any way they like
        return b""


def _rebuild_compiled(settings: bytes, *arguments: Any) -> keras.Layer:
    model = _rebuild(*arguments)
    try:
        config, custom_objects = pickle.loads(settings)
        with keras.saving.custom_object_scope(custom_objects):
            model.compile_from_config(config)
    except Exception:
        NO_LONGER_COMPILED.append(model)
    return model


def _lambda_key(layer_name: str) -> str:
    return f"function of {layer_name}"


def _name_lambdas(config: Any) -> None:
    """Let each `Lambda` in the config name its function. Keras would store its code, and lose its globals."""
    if isinstance(config, dict) and config.get("class_name") == "Lambda":
        key = _lambda_key(config["config"]["name"])
        config["config"]["function"] = {"class_name": "function", "config": key, "registered_name": key}
    elif isinstance(config, dict | list | tuple):
        for part in config.values() if isinstance(config, dict) else config:
            _name_lambdas(part)


def _plain_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return the layer's public numbers and texts. A config has them as they were when the layer was made."""
    public = {name: value for name, value in vars(layer).items() if not name.startswith("_")}
    return {name: value for name, value in public.items() if isinstance(value, _PLAIN) and name != "built"}


def _rebuild(
    config: dict[str, Any], custom_objects: dict[str, Any], attributes: list[dict[str, Any]], weights: list[np.ndarray]
) -> keras.Layer:
    with keras.saving.custom_object_scope(custom_objects):
        rebuilt = keras.saving.deserialize_keras_object(config)
    for layer, own in zip(compat.all_layers(rebuilt), attributes, strict=True):
        vars(layer).update(own)
    rebuilt.set_weights(weights)
    return rebuilt
