"""What the builder holds for each node of a neutral graph."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras import ops

from harness.graph.ir import Dim

Order = tuple[int, ...]


class Unsupported(Exception):
    """This use of an op has no Keras form. The message names the argument."""


@dataclass(eq=False)
class Tensor:
    """A torch tensor held in whichever order of axes was last needed, so that a transpose costs nothing by itself.

    `order` gives the torch axis of each of the Keras tensor's. An axis that it lacks has a size of 1.
    """

    keras: Any
    order: Order
    rank: int
    dims: tuple[Dim, ...] = ()
    """Its shape in the graph, if it is a node's result."""
    _laid: dict[Order, Any] = field(default_factory=dict)

    @classmethod
    def plain(cls, keras: Any) -> "Tensor":
        return cls(keras, tuple(range(len(keras.shape))), len(keras.shape))

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(self.keras.shape[self.order.index(axis)] if axis in self.order else 1 for axis in range(self.rank))

    @property
    def kind(self) -> str:
        return kind_of(self.keras.dtype)

    def holding(self, keras: Any) -> "Tensor":
        return Tensor(keras, self.order, self.rank)

    def cast(self, dtype: str) -> "Tensor":
        return self if self.kind == kind_of(dtype) else self.holding(ops.cast(self.keras, kind_of(dtype)))

    def laid(self, order: Iterable[int] | None = None) -> Any:
        """The Keras tensor with these torch axes, by default all in torch's order."""
        wanted = tuple(range(self.rank) if order is None else order)
        if wanted not in self._laid:
            x, held = self.keras, list(self.order)
            if held != [axis for axis in wanted if axis in held]:
                for axis in [axis for axis in held if self.shape[axis] == 1]:
                    x = ops.squeeze(x, held.index(axis))
                    held.remove(axis)
            if held != (kept := [axis for axis in wanted if axis in held]):
                x = ops.transpose(x, [held.index(axis) for axis in kept])
            for at, axis in enumerate(wanted):
                x = x if axis in held else ops.expand_dims(x, at)
            self._laid[wanted] = x
        return self._laid[wanted]

    def in_order(self, order: Iterable[int]) -> "Tensor":
        order = tuple(order)
        return Tensor(self.laid(order), order, self.rank)

    def having(self, *axes: int) -> "Tensor":
        """With these axes present."""
        return self.in_order(merged(self.order, [axis % self.rank for axis in axes]))

    def ending(self, *axes: int) -> "Tensor":
        """With these axes last, and at least one before them if it has one."""
        last = [axis % self.rank for axis in axes]
        others = [axis for axis in self.order if axis not in last]
        return self.in_order([*(others or [axis for axis in range(self.rank) if axis not in last][:1]), *last])

    def along(self, axis: int, change: Callable[[Any, int], Any]) -> "Tensor":
        """Apply a function of the Keras tensor and its axis that keeps the rank."""
        x = self.having(axis)
        return x.holding(change(x.keras, x.order.index(axis % self.rank)))

    def renumbered(self, number: Callable[[int], int], rank: int) -> "Tensor":
        return Tensor(self.keras, tuple(map(number, self.order)), rank)

    def permuted(self, dims: Sequence[int]) -> "Tensor":
        return self.renumbered([dim % self.rank for dim in dims].index, self.rank)

    def widened(self, rank: int) -> "Tensor":
        """With axes of size 1 in front, as broadcasting adds them."""
        return self if rank == self.rank else self.renumbered(lambda axis: axis + rank - self.rank, rank)

    def inserted(self, new: int) -> "Tensor":
        return self.renumbered(lambda axis: axis + (axis >= new), self.rank + 1)

    def without(self, *axes: int) -> "Tensor":
        """Less these axes of size 1."""
        gone = {axis % self.rank for axis in axes}
        x = self.in_order(axis for axis in self.order if axis not in gone)
        return x.renumbered(lambda axis: axis - sum(other < axis for other in gone), self.rank - len(gone))

    def sliced(self, axis: int, part: slice) -> "Tensor":
        return self.along(axis, lambda x, at: x[(*[slice(None)] * at, part)])


@dataclass(eq=False)
class Weight:
    """A parameter, or a view of one, that a layer may still take as its own variable."""

    parameter: str
    places: np.ndarray
    """Where in the flat parameter each element lies."""
    as_tensor: Callable[[], Tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    def arranged(self, layout: Callable[[np.ndarray], np.ndarray]) -> "Weight":
        """For a layer's variable alone."""
        return Weight(self.parameter, layout(self.places), self.as_tensor)


def kind_of(dtype: Any) -> str:
    """All whole numbers are computed as int32, which every TFLite op takes."""
    name = np.dtype(dtype).name if "bfloat" not in str(dtype) else "float32"
    return "bool" if name == "bool" else "float32" if "float" in name else "int32"


def merged(order: Sequence[int], axes: Iterable[int]) -> Order:
    """`order` with the other axes put in before the first that is higher."""
    result = list(order)
    for axis in sorted(set(axes) - set(order)):
        result.insert(next((at for at, other in enumerate(result) if other > axis), len(result)), axis)
    return tuple(result)


def leading(tensors: Sequence[Tensor]) -> Order:
    """The order in which to combine tensors: that of the one with most axes, channels last if several have as many."""

    def weight(tensor: Tensor) -> tuple[int, bool, int]:
        long = [axis for axis in tensor.order if tensor.shape[axis] != 1]
        return len(long), long != sorted(long), math.prod(size or 2 for size in tensor.shape)

    return merged(max(tensors, key=weight).order, (axis for tensor in tensors for axis in tensor.order))
