"""Remembering which of the user's lines made each Keras layer."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras

from harness.model.factory import Factory

# By the layer's id.
_PLACES: dict[int, str] = {}


def place_of(layer: keras.Layer) -> str:
    """Return the user's line that made the layer, or "" if none was noted."""
    return _PLACES.get(id(layer), "")


@contextlib.contextmanager
def noting_places(factory: Factory) -> Iterator[None]:
    """Note the user's line for each layer that is made inside the block."""
    initialise = keras.Layer.__init__

    def noting(layer: keras.Layer, *args: Any, **named: Any) -> None:
        initialise(layer, *args, **named)
        _PLACES[id(layer)] = factory.here()

    keras.Layer.__init__ = noting
    try:
        yield
    finally:
        keras.Layer.__init__ = initialise
