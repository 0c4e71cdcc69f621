"""The Keras forms of reshaping, permuting, repeating and joining."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from keras import layers, ops

from harness.graph.ir import Dim
from models_tf.convert.broadcasting import widest_kind
from models_tf.convert.dynamic_range import element_count
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.tensor import Tensor, Unsupported, common_order, merged


@op(
    "view",
    "reshape",
    "_unsafe_view",
    "flatten",
    "unflatten",
    "squeeze",
    "unsqueeze",
    "ravel",
    "view_as",
    "reshape_as",
    raw=("other",),
)
def reshape(b: Builder, x: Tensor, **_: Any) -> Tensor:
    return reshaped(b, x, b.out.shape)


def reshaped(b: Builder, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Return `x` with this shape of the graph, in the cheapest way that its free sizes allow."""
    dims = x.dims or x.shape
    old = [axis for axis, size in enumerate(dims) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    if [dims[axis] for axis in old] == [shape[axis] for axis in new]:  # only axes of size 1 come or go
        kept = x.in_order(axis for axis in x.order if axis in old)
        return kept.renumbered(dict(zip(old, new, strict=True)).__getitem__, len(shape))
    free = [axis for axis, size in enumerate(shape) if isinstance(size, str)]
    sizes = [-1 if axis in free else size for axis, size in enumerate(shape)]
    flat = x.to_keras(axis for axis in range(x.rank) if axis in x.order or axis == 0)
    if len(free) <= 1:
        return Tensor.plain(ops.reshape(flat, sizes))
    if len(free) == 2 and free[0] == 0 and shape[0] == dims[0]:
        return Tensor.plain(layers.Reshape(sizes[1:])(flat))
    # A functional model's reshape takes one free size at most. A gather takes the shape of its indices.
    head = shape[: free[-1] + 1]
    tail = sizes[free[-1] + 1 :]
    rows = ops.reshape(flat, [-1, *tail])
    known = [b.size(size) if b.knows(size) else None for size in head]
    if sum(size is None for size in known) > 1:
        raise Unsupported("several free sizes that no other tensor has")
    rest = functools.reduce(operator.mul, (size for size in known if size is not None), math.prod(tail))
    lengths = [element_count(rows) // rest if size is None else size for size in known]
    indices = row_numbers(b, [b.arange(size, axis, len(head)) for axis, size in enumerate(lengths)], lengths)
    return Tensor.plain(ops.take(rows, indices.to_keras(), 0))


def row_numbers(b: Builder, indices: Sequence[Tensor], lengths: Sequence[Any]) -> Tensor:
    """Return where these indices of several axes lie once those axes are flattened."""
    total = indices[0]
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        total = b.combine(ops.add, total.with_values(ops.multiply(total.keras, length)), index)
    return total


def element_numbers(b: Builder, x: Tensor, first_axis: int = 0) -> Tensor:
    """Return where each element lies once the axes from `first_axis` on are flattened."""
    axes = range(first_axis, x.rank)
    lengths = [b.length(x, axis) for axis in axes]
    return row_numbers(b, [b.arange(length, axis, x.rank) for axis, length in zip(axes, lengths, strict=True)], lengths)


@op("permute")
def permute(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.permuted(dims)


@op("transpose", "t", "mT", "swapaxes")
def transpose(b: Builder, x: Tensor, dim0: int = -2, dim1: int = -1, **axes: int) -> Tensor:
    if x.rank < 2:
        return x
    if axes:  # swapaxes has other names for them
        dim0, dim1 = axes.values()
    dims = list(range(x.rank))
    dims[dim0], dims[dim1] = dims[dim1], dims[dim0]
    return x.permuted(dims)


@op("numpy_T")
def reverse_axes(b: Builder, x: Tensor) -> Tensor:
    return x.permuted(range(x.rank)[::-1])


@op("expand", "expand_as", "broadcast_to", raw=("other",))
def expand(b: Builder, x: Tensor, **_: Any) -> Tensor:
    return b.expanded(x, b.out.shape)


@op("copy", raw=("x",))
def copy(b: Builder, x: Any, src: Any) -> Tensor:
    return b.expanded(b.tensor(src), b.out.shape)


@op("repeat", "tile")
def repeat(b: Builder, x: Tensor, repeats: Sequence[Any] = (), dims: Sequence[Any] = ()) -> Tensor:
    x = x.widened(len(b.out.shape))
    counts = [1] * x.rank + [*repeats, *dims]
    for axis, count in enumerate(counts[len(counts) - x.rank :]):
        if x.shape[axis] != 1 and count != 1:
            x = x.tiled(axis, count) if isinstance(count, int) else _tiled_freely(b, x, axis, count)
    return b.expanded(x, b.out.shape)


def _tiled_freely(b: Builder, x: Tensor, axis: int, count: Tensor) -> Tensor:
    length = b.length(x, axis)
    places = ops.mod(b.arange(length * count.to_keras()).keras, length)
    return x.along(axis, lambda keras, at: ops.take(keras, places, at))


@op("cat")
def cat(b: Builder, tensors: Sequence[Tensor], dim: int) -> Tensor:
    pieces = [piece for piece in tensors if 0 not in piece.shape] or tensors[:1]
    kind = "bool" if all(piece.kind == "bool" for piece in pieces) else widest_kind(pieces)
    if len(pieces) == 1:
        return pieces[0]
    dim %= pieces[0].rank
    order = merged(common_order(pieces), [dim])
    joined = ops.concatenate([piece.cast(kind).to_keras(order) for piece in pieces], order.index(dim))
    return Tensor(joined, order, pieces[0].rank)


@op("stack")
def stack(b: Builder, tensors: Sequence[Tensor], dim: int) -> Tensor:
    dim %= tensors[0].rank + 1
    return cat(b, [piece.unsqueezed(dim) for piece in tensors], dim)


@op("flip")
def flip(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    for dim in dims:
        x = x.along(dim, ops.flip)
    return x


@op("roll")
def roll(b: Builder, x: Tensor, shifts: Sequence[int], dims: Sequence[int]) -> Tensor:
    if not dims:
        return reshaped(b, roll(b, x.flattened(), shifts, [0]), b.out.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        length = b.length(x, dim)
        places = ops.mod(b.arange(length).keras - shift, length)
        x = x.along(dim, lambda keras, axis, places=places: ops.take(keras, places, axis))  # type: ignore[misc]
    return x
