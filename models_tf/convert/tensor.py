"""The values that the builder holds for a graph's nodes: tensors that track their axes, and weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras import ops

from harness.graph.ir import Dim
from harness.model.layouts import Layout
from models_tf.convert.dynamic_range import element_count

Order = tuple[int, ...]


class Unsupported(Exception):
    """This use of an op has no Keras form. The message names the argument."""


@dataclass(eq=False)
class Tensor:
    """A torch tensor held in whichever order of axes was last needed, so that a transpose costs nothing by itself.

    `order` gives the torch axis of each of the Keras tensor's. An axis that it lacks has a size of 1. The methods all
    take torch's axes.
    """

    keras: Any
    order: Order
    rank: int
    dims: tuple[Dim, ...] = ()
    """Its shape in the graph, if it is a node's result."""
    _by_order: dict[Order, Any] = field(default_factory=dict)

    @classmethod
    def plain(cls, keras: Any) -> "Tensor":
        """Wrap a Keras tensor whose axes are in torch's order."""
        return cls(keras, tuple(range(len(keras.shape))), len(keras.shape))

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape in torch's order, with None for a free size."""
        return tuple(self.keras.shape[self.order.index(axis)] if axis in self.order else 1 for axis in range(self.rank))

    @property
    def kind(self) -> str:
        """The type that it is computed in; see `kind_of`. Sizes and places are int32, although torch's are int64."""
        return kind_of(self.keras.dtype)

    @property
    def numeric_kind(self) -> str:
        """Its kind, but int32 for truth values, which few ops take."""
        return "int32" if self.kind == "bool" else self.kind

    def with_values(self, keras: Any) -> "Tensor":
        """Wrap another Keras tensor that has the same order of axes."""
        return Tensor(keras, self.order, self.rank)

    def cast(self, dtype: str) -> "Tensor":
        if self.kind == kind_of(dtype):
            return self
        return Tensor(ops.cast(self.keras, kind_of(dtype)), self.order, self.rank, self.dims)

    def to_keras(self, order: Iterable[int] | None = None) -> Any:
        """Return a Keras tensor with these axes, by default all in torch's order. Each order is computed only once."""
        wanted = tuple(range(self.rank) if order is None else order)
        if wanted not in self._by_order:
            self._by_order[wanted] = self._rearranged(wanted)
        return self._by_order[wanted]

    def _rearranged(self, wanted: Order) -> Any:
        x = self.keras
        held = list(self.order)
        if held != [axis for axis in wanted if axis in held]:
            for axis in self.order:  # without the axes of size 1, there may be nothing to transpose
                if self.shape[axis] == 1:
                    x = ops.squeeze(x, held.index(axis))
                    held.remove(axis)
        kept = [axis for axis in wanted if axis in held]
        if held != kept:
            x = ops.transpose(x, [held.index(axis) for axis in kept])
        for at, axis in enumerate(wanted):
            if axis not in held:
                x = ops.expand_dims(x, at)
        return x

    def in_order(self, order: Iterable[int]) -> "Tensor":
        """Return the same tensor, held with exactly these axes."""
        order = tuple(order)
        return Tensor(self.to_keras(order), order, self.rank)

    def with_axes(self, *axes: int) -> "Tensor":
        """Return the same tensor, held so that these axes are present."""
        return self.in_order(merged(self.order, [axis % self.rank for axis in axes]))

    def with_last(self, *axes: int) -> "Tensor":
        """Return the same tensor, held with these axes last, and with at least one before them if it has one."""
        last = [axis % self.rank for axis in axes]
        others = [axis for axis in self.order if axis not in last]
        if not others:
            others = [axis for axis in range(self.rank) if axis not in last][:1]
        return self.in_order([*others, *last])

    def along(self, axis: int, change: Callable[[Any, int], Any]) -> "Tensor":
        """Return `change(keras_tensor, keras_axis)`, for a function that keeps the rank."""
        x = self.with_axes(axis)
        return x.with_values(change(x.keras, x.order.index(axis % self.rank)))

    def renumbered(self, number: Callable[[int], int], rank: int) -> "Tensor":
        """Return a tensor of this rank in which each axis has become `number(axis)`. No values move."""
        return Tensor(self.keras, tuple(map(number, self.order)), rank)

    def permuted(self, dims: Sequence[int]) -> "Tensor":
        """Return what torch's `permute` gives."""
        return self.renumbered([dim % self.rank for dim in dims].index, self.rank)

    def widened(self, rank: int) -> "Tensor":
        """Return it with axes of size 1 in front, as broadcasting adds them."""
        return self if rank == self.rank else self.renumbered(lambda axis: axis + rank - self.rank, rank)

    def unsqueezed(self, new: int) -> "Tensor":
        """Return it with a new axis of size 1."""
        return self.renumbered(lambda axis: axis + 1 if axis >= new else axis, self.rank + 1)

    def squeezed(self, *axes: int) -> "Tensor":
        """Return it without these axes of size 1."""
        gone = {axis % self.rank for axis in axes}
        x = self.in_order(axis for axis in self.order if axis not in gone)
        return x.renumbered(lambda axis: axis - sum(other < axis for other in gone), self.rank - len(gone))

    def flattened(self) -> "Tensor":
        """Return all elements along one axis, in torch's order."""
        return Tensor.plain(ops.reshape(self.to_keras(), [-1]))

    def counted(self, axis: int) -> Any:
        """Return the size that an axis has when the model runs, as a scalar Keras tensor."""
        x = self.with_axes(axis)
        return element_count(x.keras[tuple(slice(None) if held == axis else slice(1) for held in x.order)])

    def sliced(self, axis: int, part: slice) -> "Tensor":
        return self.along(axis, lambda x, at: x[(*[slice(None)] * at, part)])

    def tiled(self, axis: int, count: int) -> "Tensor":
        """Return it repeated along an axis that is present."""
        return self.with_values(ops.tile(self.keras, [count if held == axis else 1 for held in self.order]))


@dataclass(eq=False)
class Weight:
    """A parameter, or a view of one, that a layer may still take as its own variable."""

    parameter: str
    """The name of its node: one character of prefix, and then torch's name."""
    places: np.ndarray
    """Where in the flat parameter each element lies."""
    as_tensor: Callable[[], Tensor]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.places.shape

    @property
    def module(self) -> str:
        """The torch module that holds the parameter, or the parameter's own name if the model itself holds it."""
        return self.parameter[1:].rpartition(".")[0] or self.parameter

    def arranged(self, layout: Layout) -> "Weight":
        """Return the weight in another layout, for a layer's variable. Its `as_tensor` keeps the old layout."""
        return Weight(self.parameter, layout(self.places), self.as_tensor)


def kind_of(dtype: Any) -> str:
    """Return the type in which such values are computed: bool, float32, int64, or int32 for all smaller ones."""
    if "bfloat" in str(dtype):
        return "float32"
    name = np.dtype(dtype).name
    if name in ("bool", "int64"):
        return name
    return "float32" if "float" in name else "int32"


def merged(order: Sequence[int], axes: Iterable[int]) -> Order:
    """Return `order` with each axis that it lacks put in before the first that is higher."""
    result = list(order)
    for axis in sorted(set(axes) - set(order)):
        place = next((at for at, other in enumerate(result) if other > axis), len(result))
        result.insert(place, axis)
    return tuple(result)


def common_order(tensors: Sequence[Tensor]) -> Order:
    """Return the order in which to combine tensors: that of the one with most axes, channels last if several tie."""

    def priority(tensor: Tensor) -> tuple[int, bool, int]:
        long = [axis for axis in tensor.order if tensor.shape[axis] != 1]
        return len(long), long != sorted(long), math.prod(size or 2 for size in tensor.shape)

    return merged(max(tensors, key=priority).order, (axis for tensor in tensors for axis in tensor.order))
