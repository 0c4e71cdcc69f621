"""Entering a user's own Keras forms into the table of ops."""

import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras

from harness.model.keras_forms import MODULE_OP, read_forms
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import OPS, Converter
from models_tf.convert.tensor import Tensor, Unsupported


class _Module(SimpleNamespace):
    """The `self` of a module's form. A numbered child is `self[0]`."""

    def __getitem__(self, key: int | str) -> Any:
        return getattr(self, str(key))


@functools.cache
def register_forms(path: Path) -> None:
    """Register the file's forms, in the place of any of ours. A worker serves only one port."""
    for op, form in read_forms(path).items():
        call = _call_module_form if op.startswith(MODULE_OP) else _call_op_form
        OPS[op] = Converter(functools.partial(call, form), raw=())


def _call_op_form(form: Callable[..., Any], b: Builder, /, **arguments: Any) -> list[Tensor]:
    return _results(b, form(*_as_keras(list(arguments.values()))))


def _call_module_form(form: Callable[..., Any], b: Builder, module: Any, args: Any, kwargs: Any) -> list[Tensor]:
    return _results(b, form(_as_module(_as_keras(module)), *_as_keras(args), **_as_keras(kwargs)))


def _as_keras(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_keras(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_keras(item) for item in value]
    return value.to_keras() if isinstance(value, Tensor) else value


def _as_module(value: Any) -> Any:
    return _Module(**{key: _as_module(item) for key, item in value.items()}) if isinstance(value, dict) else value


def _results(b: Builder, returned: Any) -> list[Tensor]:
    results = list(returned.values()) if isinstance(returned, dict) else keras.tree.flatten(returned)
    if not all(isinstance(each, keras.KerasTensor) for each in results):
        raise Unsupported("your form must return Keras tensors that it computes from its arguments")
    found, wanted = [len(x.shape) for x in results], [len(spec.shape) for spec in b.node.outputs]
    if found != wanted:
        raise Unsupported(f"your form gives tensors of the ranks {found}, and torch gives {wanted}")
    return list(map(Tensor.plain, results))
