"""The Keras forms of slices, gathers and indexing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.shapes import row_numbers
from models_tf.convert.tensor import Tensor

NO_END = 2**62
"""An end at least this large is how torch says that a slice has none."""


@op("slice")
def slice_(b: Builder, x: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Tensor:
    if isinstance(end, int) and end >= NO_END:
        end = None
    if not isinstance(start, Tensor) and not isinstance(end, Tensor):
        is_whole = not start and step == 1 and end in (None, x.shape[dim])
        return x if is_whole else x.sliced(dim, slice(start, end, step))
    length = b.length(x, dim)
    is_the_node = b.node.op == "slice"  # other ops call this too, and then `b.out` is not its result
    if is_the_node and x.dims[dim] == b.out.shape[dim]:
        return x
    first = _slice_bound(b, start or 0, length)
    last = length if end is None else _slice_bound(b, end, length)
    is_count_known = is_the_node and b.knows(b.out.shape[dim])
    count = b.size(b.out.shape[dim]) if is_count_known else (last - first + step - 1) // step
    places = b.arange(count).keras * step + first
    return x.along(dim, lambda keras, axis: ops.take(keras, places, axis))


def _slice_bound(b: Builder, bound: Any, length: Any) -> Any:
    """Return a slice's start or end as a place from 0 to `length`. A negative one counts from the end."""
    if isinstance(bound, int) and bound == 0:
        return 0
    if isinstance(bound, int) and isinstance(length, int):
        return slice(bound).indices(length)[1]
    bound = b.tensor(bound).to_keras()
    return ops.minimum(ops.maximum(bound + length * ops.cast(ops.less(bound, 0), "int32"), 0), length)


@op("select")
def select(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    dim %= x.rank
    if dim in x.order:
        at = x.order.index(dim)
        if isinstance(index, Tensor):
            chosen = ops.take(x.keras, index.to_keras(), at)
        else:
            chosen = x.keras[(*[slice(None)] * at, index)]
        x = Tensor(chosen, x.order[:at] + x.order[at + 1 :], x.rank)
    return x.squeezed(dim)


@op("split", "split_with_sizes")
def split(b: Builder, x: Tensor, dim: int, split_size: Any = None, split_sizes: Any = None) -> list[Tensor]:
    """Split along a free axis. A split along a fixed one arrives as slices."""
    pieces = []
    start: Any = 0
    for size in split_sizes or [split_size] * len(b.node.outputs):
        end = b.combine(ops.add, start, size)
        pieces.append(slice_(b, x, dim, start, end))
        start = end
    return pieces


def take(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    """Gather along `dim`, whose place the axes of `index` take. The others stay in the order in which they are held."""
    dim %= x.rank
    x = x.with_axes(dim)
    places = index.astype(np.int32) if isinstance(index, np.ndarray) and index.ndim else b.tensor(index).to_keras()
    added = len(places.shape)
    at = x.order.index(dim)
    others = [axis + added - 1 if axis > dim else axis for axis in x.order]
    order = (*others[:at], *range(dim, dim + added), *others[at + 1 :])
    return Tensor(ops.take(x.keras, places, at), order, x.rank + added - 1)


@op("index_select", raw=("index",))
def index_select(b: Builder, x: Tensor, dim: int, index: Any) -> Tensor:
    return take(b, x, dim, index if len(index.shape) else b.tensor(index).widened(1))


def window_places(b: Builder, length: Any, taps: int, stride: int, gap: int = 1) -> Tensor:
    """Return the places of the sliding windows that fit into `length`, one row for each window."""
    rows = b.arange((length - gap * (taps - 1) - 1) // stride + 1, 0, 2)
    return b.combine(ops.add, rows.with_values(rows.keras * stride), gap * np.arange(taps))


@op("unfold")
def unfold(b: Builder, x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    dim = dimension % x.rank
    windows = take(b, x, dim, window_places(b, b.length(x, dim), size, step))
    return windows.permuted([*(axis for axis in range(windows.rank) if axis != dim + 1), dim + 1])


@op("index", "_unsafe_index", raw=("indices",))
def index(b: Builder, x: Tensor, indices: Sequence[Any]) -> Tensor:
    given = _places_by_axis(b, indices)
    axes = list(given)
    rank = max(len(each.shape) for each in given.values())
    if len(axes) == 1:
        return take(b, x, axes[0], given[axes[0]])
    places = [b.tensor(each).widened(rank) for each in given.values()]
    adjacent = axes == list(range(axes[0], axes[-1] + 1))
    is_grid = rank == len(axes) and all(_varies_only_along(each, at) for at, each in enumerate(places))
    if adjacent and is_grid:  # as resizing an image makes
        for at, (axis, each) in enumerate(zip(axes, places, strict=True)):
            x = take(b, x, axis, Tensor.plain(each.to_keras([at])))
        return x
    chosen = picked(b, x, axes, places)
    before = axes[0] if adjacent else 0
    return chosen.permuted([*range(rank, rank + before), *range(rank), *range(rank + before, chosen.rank)])


def _places_by_axis(b: Builder, indices: Sequence[Any]) -> dict[int, Any]:
    """Return the indices that are given. A mask becomes the places of its true values, along each of its axes."""
    places: list[Any] = []
    for each in indices:
        if isinstance(each, np.ndarray) and each.dtype == bool:
            places += np.nonzero(each)
        elif isinstance(each, Tensor) and each.kind == "bool":
            places += true_places(b, each)
        else:
            places.append(each)
    return {axis: each for axis, each in enumerate(places) if each is not None}


def true_places(b: Builder, mask: Tensor) -> list[Tensor]:
    """Return the places of a mask's true values, in torch's order: one line of them for each axis."""
    numbers = ops.cast(ops.nonzero(mask.flattened().keras)[0], "int32")
    places = []
    for axis in range(mask.rank - 1, 0, -1):
        length = b.length(mask, axis)
        places.append(ops.mod(numbers, length))
        numbers = ops.floor_divide(numbers, length)
    return [Tensor.plain(each) for each in (numbers, *reversed(places))]


def _varies_only_along(x: Tensor, axis: int) -> bool:
    return all(size == 1 for other, size in enumerate(x.shape) if other != axis)


def picked(b: Builder, x: Tensor, axes: Sequence[int], places: Sequence[Tensor]) -> Tensor:
    """Index several axes at once. The indices' axes come first in the result, and then those not indexed."""
    rest = [axis for axis in range(x.rank) if axis not in axes]
    if any(x.shape[axis] is None for axis in rest):
        # The rows below need a fixed shape, so the other axes are indexed too, each by all of its places.
        first_new = places[0].rank
        places = [each.renumbered(lambda axis: axis, each.rank + len(rest)) for each in places]
        counted = [b.arange(b.length(x, axis), at, places[0].rank) for at, axis in enumerate(rest, first_new)]
        return picked(b, x, [*axes, *rest], [*places, *counted])
    lengths = [b.length(x, axis) for axis in axes]
    positive = [each.with_values(ops.mod(each.keras, length)) for each, length in zip(places, lengths, strict=True)]
    rows = ops.reshape(x.to_keras([*axes, *rest]), [-1, *(x.shape[axis] for axis in rest)])
    return Tensor.plain(ops.take(rows, row_numbers(b, positive, lengths).to_keras(), 0))


@op("diagonal")
def diagonal(b: Builder, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    rows, columns = b.length(x, dim1) - max(0, -offset), b.length(x, dim2) - max(0, offset)
    are_fixed = isinstance(rows, int) and isinstance(columns, int)
    steps = b.arange(min(rows, columns) if are_fixed else ops.minimum(rows, columns))
    places = [steps.with_values(steps.keras + max(0, start)) for start in (-offset, offset)]
    chosen = picked(b, x, [dim1 % x.rank, dim2 % x.rank], places)
    return chosen.permuted([*range(1, chosen.rank), 0])


@op("gather")
def gather(b: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    places = [
        index if axis == dim % x.rank else b.arange(b.length(index, axis), axis, x.rank) for axis in range(x.rank)
    ]
    return picked(b, x, range(x.rank), places)
