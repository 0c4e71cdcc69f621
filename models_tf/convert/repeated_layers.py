"""Running a stock layer as a traced function once it has been called often. Eagerly, Keras takes 5 to 50 times as long.

The user's own code always runs eagerly, so that a port is held to what that code really does at each size.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from models_tf import compat
from models_tf.convert.capture.weights import is_stock

# A layer is traced after this many calls with the same shapes, if they have made that many calls of layers in all.
_LEAST_CALLS, _LEAST_INNER_CALLS = 4, 100


class RepeatedLayers:
    """Counts the calls of each layer by the shapes of their tensors, and keeps the functions."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._inner_calls: Counter[Hashable] = Counter()
        self._all_calls = 0
        self._functions: dict[Hashable, Callable[..., Any]] = {}

    @contextlib.contextmanager
    def traced(self) -> Iterator[None]:
        """Inside the block, a call that has been made often runs as a function."""
        eager_call = keras.Layer.__call__

        def call(layer: keras.Layer, *args: Any, **named: Any) -> Any:
            tensors = tf.nest.flatten(args)
            key = _key(layer, tensors, named)
            if key in self._functions:
                return self._functions[key](*tensors)
            before = self._all_calls
            self._all_calls += 1
            result = eager_call(layer, *args, **named)
            self._counts[key] += 1
            self._inner_calls[key] += self._all_calls - before
            is_frequent = self._counts[key] >= _LEAST_CALLS and self._inner_calls[key] >= _LEAST_INNER_CALLS
            if key and is_frequent and _is_plain(layer, result):
                self._functions[key] = _as_function(functools.partial(eager_call, layer, **named), args)
            return result

        with mock.patch.object(keras.Layer, "__call__", call):
            yield


def _key(layer: keras.Layer, tensors: list[Any], named: dict[str, Any]) -> Hashable:
    """Return what tells this call from others, or None if it has a mask or any argument but tensors."""
    are_plain = all(isinstance(x, tf.Tensor) and not compat.has_mask(x) for x in tensors)
    if not (are_plain and tf.executing_eagerly()) or named.keys() - {"training"} or named.get("training"):
        return None
    return layer, *((tuple(x.shape), x.dtype) for x in tensors)


def _is_plain(layer: keras.Layer, result: Any) -> bool:
    """Return whether a traced call of the layer runs none of the user's code, and loses no mask."""
    if not is_stock(layer):
        return False
    parts = [part for each in compat.all_layers(layer) for part in (each, getattr(each, "activation", None)) if part]
    is_keras_alone = all(is_stock(part) and not isinstance(part, keras.layers.Lambda) for part in parts)
    return is_keras_alone and not any(map(compat.has_mask, tf.nest.flatten(result)))


def _as_function(call: Callable[..., Any], args: Any) -> Any:
    specs = [tf.TensorSpec(x.shape, x.dtype) for x in tf.nest.flatten(args)]
    function = tf.function(lambda *tensors: call(*tf.nest.pack_sequence_as(args, list(tensors))), autograph=False)
    return compat.unchecked_call(function.get_concrete_function(*specs))
