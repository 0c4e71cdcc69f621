"""The table from the name of an ATen op to the function that writes it in Keras."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Converter(NamedTuple):
    """An entry of the table; see `op`."""

    function: Callable[..., Any]
    raw: Collection[str]


OPS: dict[str, Converter] = {}


def op(*names: str, raw: Collection[str] = ()) -> Callable[[Function], Function]:
    """Return a decorator that registers a function for the ops with these names. A name can be registered only once.

    The function takes the builder, and then the op's ATen arguments by name. Tensors arrive as `Tensor`, but the
    arguments named in `raw` may also be a `Weight` or a constant array. It returns a `Tensor`, or a list with one for
    each result, and the builder casts those to the node's types.
    """

    def register(function: Function) -> Function:
        for name in names:
            if name in OPS:
                raise ValueError(f"The op {name} is registered twice.")
            OPS[name] = Converter(function, raw)
        return function

    return register
