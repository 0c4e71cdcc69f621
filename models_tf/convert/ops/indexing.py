"""Slices and gathers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.shapes import row_numbers
from models_tf.convert.tensor import Tensor, Unsupported

NO_END = 2**62


@op("slice")
def slice_(b: Builder, x: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Tensor:
    end = None if isinstance(end, int) and end >= NO_END else end
    if not isinstance(start, Tensor) and not isinstance(end, Tensor):
        whole = not start and step == 1 and end in (None, x.shape[dim])
        return x if whole else x.sliced(dim, slice(start, end, step))
    own, length = b.node.op == "slice", b.length(x, dim)
    if own and x.dims[dim] == b.out.shape[dim]:
        return x

    def bound(given: Any) -> Any:
        if isinstance(given, int) and (isinstance(length, int) or not given):
            return slice(given).indices(length if given else 0)[1]
        given = b.tensor(given).laid()
        return ops.minimum(ops.maximum(given + length * ops.cast(ops.less(given, 0), "int32"), 0), length)

    first, last = bound(start or 0), length if end is None else bound(end)
    count = b.size(b.out.shape[dim]) if own and b.knows(b.out.shape[dim]) else (last - first + step - 1) // step
    places = b.counting(count).keras * step + first
    return x.along(dim, lambda keras, axis: ops.take(keras, places, axis))


@op("select")
def select(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    dim %= x.rank
    if dim in x.order:
        at = x.order.index(dim)
        taken = (
            ops.take(x.keras, index.laid(), at) if isinstance(index, Tensor) else x.keras[(*[slice(None)] * at, index)]
        )
        x = Tensor(taken, x.order[:at] + x.order[at + 1 :], x.rank)
    return x.without(dim)


@op("split", "split_with_sizes")
def split(b: Builder, x: Tensor, dim: int, split_size: Any = None, split_sizes: Any = None) -> list[Tensor]:
    """Along a free axis; along a fixed one it arrives as slices."""
    pieces, start = [], 0
    for size in split_sizes or [split_size] * len(b.node.outputs):
        end = b.combine(ops.add, start, size)
        pieces.append(slice_(b, x, dim, start, end))
        start = end  # type: ignore[assignment]
    return pieces


def taken(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    """The axes of `index` take the place of `dim`. The others stay in the order in which they are held."""
    dim, x = dim % x.rank, x.having(dim)
    places = index.astype(np.int32) if isinstance(index, np.ndarray) and index.ndim else b.tensor(index).laid()
    added, at = len(places.shape), x.order.index(dim)
    others = [axis + (added - 1) * (axis > dim) for axis in x.order]
    order = (*others[:at], *range(dim, dim + added), *others[at + 1 :])
    return Tensor(ops.take(x.keras, places, at), order, x.rank + added - 1)


@op("index_select", raw=("index",))
def index_select(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    return taken(b, x, dim, index if len(index.shape) else b.tensor(index).widened(1))


@op("repeat_interleave")
def repeat_interleave(b: Builder, x: Tensor, repeats: Any, dim: int | None, output_size: Any) -> Tensor:
    if not isinstance(repeats, int):
        raise Unsupported("repeats that are a tensor")
    x, dim = (Tensor.plain(ops.reshape(x.laid(), [-1])), 0) if dim is None else (x, dim)
    places = b.counting(b.length(x, dim) * repeats)
    return taken(b, x, dim, places.holding(places.keras // repeats))


def window_places(b: Builder, length: Any, taps: int, stride: int, gap: int = 1) -> Tensor:
    """A row for each window that fits."""
    rows = b.counting((length - gap * (taps - 1) - 1) // stride + 1, 0, 2)
    return b.combine(ops.add, rows.holding(rows.keras * stride), gap * np.arange(taps))


@op("unfold")
def unfold(b: Builder, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim = dimension % x.rank
    windows = taken(b, x, dim, window_places(b, b.length(x, dim), size, step))
    return windows.permuted([*(axis for axis in range(windows.rank) if axis != dim + 1), dim + 1])


@op("index", "_unsafe_index", raw=("indices",))
def index(b: Builder, x: Tensor, indices: Sequence[Any]) -> Tensor:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    for axis, each in given.items():
        if isinstance(each, np.ndarray) and each.dtype == bool and each.ndim == 1:
            given[axis] = np.flatnonzero(each)
        elif b.tensor(each).kind == "bool":
            raise Unsupported("a mask as an index gives a shape that depends on the data; use torch.where")
    axes, rank = list(given), max(len(each.shape) for each in given.values())
    if len(axes) == 1:
        return taken(b, x, axes[0], given[axes[0]])
    places = [b.tensor(each).widened(rank) for each in given.values()]
    adjacent = axes == list(range(axes[0], axes[-1] + 1))
    own_axis = [
        all(size == 1 for other, size in enumerate(each.shape) if other != at) for at, each in enumerate(places)
    ]
    if adjacent and rank == len(axes) and all(own_axis):  # a grid, as resizing an image makes
        for at, (axis, each) in enumerate(zip(axes, places, strict=True)):
            x = taken(b, x, axis, Tensor.plain(each.laid([at])))
        return x
    picked, before = _picked(b, x, axes, places), axes[0] if adjacent else 0
    return picked.permuted([*range(rank, rank + before), *range(rank), *range(rank + before, picked.rank)])


def _picked(b: Builder, x: Tensor, axes: Sequence[int], places: Sequence[Tensor]) -> Tensor:
    """The indices' axes come first, and then the axes that are not indexed."""
    rest = [axis for axis in range(x.rank) if axis not in axes]
    if any(x.shape[axis] is None for axis in rest):
        more = len(rest)
        places = [each.renumbered(lambda axis: axis, each.rank + more) for each in places]
        counted = [
            b.counting(b.length(x, axis), places[0].rank - more + at, places[0].rank) for at, axis in enumerate(rest)
        ]
        return _picked(b, x, [*axes, *rest], [*places, *counted])
    lengths = [b.length(x, axis) for axis in axes]
    positive = [each.holding(ops.mod(each.keras, length)) for each, length in zip(places, lengths, strict=True)]
    rows = ops.reshape(x.laid([*axes, *rest]), [-1, *(x.shape[axis] for axis in rest)])
    return Tensor.plain(ops.take(rows, row_numbers(b, positive, lengths).laid(), 0))


@op("diagonal")
def diagonal(b: Builder, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    steps = b.counting(b.size(b.out.shape[-1]))
    places = [steps.holding(steps.keras + max(0, start)) for start in (-offset, offset)]
    picked = _picked(b, x, [dim1 % x.rank, dim2 % x.rank], places)
    return picked.permuted([*range(1, picked.rank), 0])


@op("gather")
def gather(b: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    places = [
        index if axis == dim % x.rank else b.counting(b.length(index, axis), axis, x.rank) for axis in range(x.rank)
    ]
    return _picked(b, x, range(x.rank), places)
