"""The Keras forms of writing into a tensor through slices, masks and indices."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from models_tf.convert.broadcasting import widest_kind
from models_tf.convert.dynamic_range import element_count
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.indexing import NO_END, gather, index, slice_, take
from models_tf.convert.ops.shapes import cat, element_numbers, reshaped
from models_tf.convert.tensor import Tensor

_REDUCTIONS = {None: None, "add": "add", "sum": "add", "mean": "add", "amax": "max", "amin": "min"}
_REDUCTIONS |= {"prod": "mul", "multiply": "mul"}


@op("slice_scatter")
def slice_scatter(b: Builder, x: Tensor, src: Tensor, dim: int, start: Any, end: Any, step: int = 1) -> Tensor:
    if step == 1 and not isinstance(start, Tensor) and not isinstance(end, Tensor):
        before = [x.sliced(dim, slice(start))] if start else []
        after = [] if end is None or end >= NO_END else [x.sliced(dim, slice(end, None))]
        return cat(b, [*before, src, *after], dim)
    length = b.length(x, dim)
    written = slice_(b, b.arange(length), 0, start, end, step).keras
    offsets = b.arange(length).keras - written[0]
    inside = ops.logical_and(ops.greater_equal(offsets, 0), ops.less(offsets // step, element_count(written)))
    mask = Tensor(ops.logical_and(inside, ops.equal(ops.mod(offsets, step), 0)), (dim % x.rank,), x.rank)
    return where(b, mask, take(b, src, dim, Tensor.plain(ops.where(inside, offsets // step, 0))), x)


@op("select_scatter")
def select_scatter(b: Builder, x: Tensor, src: Tensor, dim: int, index: Any) -> Tensor:
    dim %= x.rank
    length = b.length(x, dim)
    chosen = b.combine(ops.mod, index, Tensor.plain(length) if x.shape[dim] is None else length)
    return where(b, b.combine(ops.equal, b.arange(length, dim, x.rank), chosen), src.unsqueezed(dim), x)


@op("index_put", "_unsafe_index_put")
def index_put(b: Builder, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    is_one_mask = [each.kind for each in given.values()] == ["bool"]
    if not is_one_mask or any(size != 1 for size in values.shape):
        return _scattered(b, x, index(b, element_numbers(b, x), indices), values, "add" if accumulate else None)
    ((first, mask),) = given.items()
    number = Tensor.plain(values.to_keras([]))
    mask = mask.renumbered(lambda axis: first + axis, x.rank)
    return where(b, mask, b.combine(ops.add, x, number) if accumulate else number, x)


@op("scatter", "scatter_add", "scatter_reduce")
def scatter(
    b: Builder,
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | None = None,
    value: Any = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if b.node.op == "scatter_add":
        reduce = "add"
    values = b.tensor(value) if src is None else src
    for axis in range(len(values.dims)):
        if values.dims[axis] != index.dims[axis]:  # the source may be larger than the index
            values = take(b, values, axis, b.arange(b.length(index, axis)))
    places = gather(b, element_numbers(b, x), dim, index)
    if not include_self:  # any of the values may stand for a start below or above them all
        x = _scattered(b, x, places, values if reduce in ("amax", "amin") else b.tensor(int(reduce == "prod")), None)
    result = _scattered(b, x, places, values, _REDUCTIONS[reduce])
    if reduce != "mean":
        return result
    counts = _scattered(b, x.with_values(ops.zeros_like(x.keras)), places, b.tensor(1), "add")
    divide = ops.divide if x.kind == "float32" else ops.floor_divide
    return b.combine(lambda total, count: divide(total, ops.maximum(count + int(include_self), 1)), result, counts)


def _scattered(b: Builder, x: Tensor, places: Tensor, values: Tensor, reduction: str | None) -> Tensor:
    """Return `x` with `values` written at the element numbers `places`, against which they broadcast."""
    if reduction:
        x, values = b.narrowed(x), b.narrowed(values)
    kind = widest_kind([x, values])
    values = b.combine(ops.add, values, places.with_values(ops.zeros_like(places.keras)), kind=kind)
    flat = ops.scatter_update(
        ops.reshape(x.cast(kind).to_keras(), [-1]),
        ops.reshape(places.to_keras(), [-1, 1]),
        ops.reshape(values.to_keras(), [-1]),
        reduction=reduction,
    )
    return reshaped(b, Tensor.plain(flat), b.out.shape or (1,))
