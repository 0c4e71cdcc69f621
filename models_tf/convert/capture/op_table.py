"""The table from the name of a TensorFlow op, or of a stand-in, to the function that adds its nodes to the graph."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


def translates(*names: str) -> Callable[[Function], Function]:
    """Return a decorator that registers a function for the ops with these names. A name can be registered only once.

    For one of TensorFlow's ops, the function takes the emitter, the `tf.Operation`, and then the op's inputs in order.
    For a stand-in, whose name is in lower case, it takes the emitter and the stand-in's arguments by name. Tensors
    arrive as `Operand`. It returns one, or a list with one for each result.
    """

    def register(function: Function) -> Function:
        for name in names:
            if name in TRANSLATIONS:
                raise ValueError(f"The op {name} is registered twice.")
            TRANSLATIONS[name] = function
        return function

    return register
