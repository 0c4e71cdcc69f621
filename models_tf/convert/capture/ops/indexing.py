"""The translations of slices, gathers, scatters and the ops on a matrix's diagonals."""

from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.ops.shapes import fixed
from models_tf.convert.capture.sizes import Length, broadcast, combined, product, samples_of
from models_tf.convert.tensor import Unsupported

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@translates("StridedSlice")
def strided_slice(e: Emitter, op: tf.Operation, x: Operand, begin: Operand, end: Operand, strides: Operand) -> Operand:
    entries = list(zip(e.lengths(begin), e.lengths(end), fixed(strides, "a step"), strict=True))
    no_start, no_end, is_ellipsis, is_new, is_dropped = (
        [bool(op.get_attr(mask) >> at & 1) for at in range(len(entries))] for mask in _MASKS
    )
    skipped = x.ndim - (len(entries) - sum(is_new) - sum(is_ellipsis))
    axis = 0
    for at, (start, stop, step) in enumerate(entries):
        if is_ellipsis[at]:
            axis += skipped
        elif is_dropped[at] and not is_new[at]:
            x = aten.select(e, x, axis, start)
        else:
            bounds = None if no_start[at] else start, None if no_end[at] else stop
            x = aten.unsqueeze(e, x, axis) if is_new[at] else _sliced(e, x, axis, *bounds, step)
            axis += 1
    return x


def _sliced(e: Emitter, x: Operand, axis: int, start: Length | None, stop: Length | None, step: int) -> Operand:
    if step > 0:
        return aten.narrow(e, x, axis, start, stop, step)
    start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
    return aten.narrow(e, aten.flip(e, x, [axis]), axis, start, stop, -step)


@translates("Slice")
def slice_(e: Emitter, op: tf.Operation, x: Operand, begin: Operand, size: Operand) -> Operand:
    for axis, (start, count) in enumerate(zip(e.lengths(begin), e.lengths(size), strict=True)):
        x = aten.narrow(e, x, axis, start, None if count == -1 else start + count)
    return x


def _looked_up(e: Emitter, x: Operand, indices: Operand, axis: int, wraps: bool) -> Operand:
    """Return the entries along one axis. With `wraps`, a negative index counts from the end."""
    axis %= x.ndim
    if isinstance(indices, np.ndarray) and indices.ndim == 0:
        return aten.select(e, x, axis, e.length(indices))
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if e.is_weight(x) and x.ndim == 2 and axis == 0:
        options = {"padding_idx": -1, "scale_grad_by_freq": False, "wraps": wraps}
        return e.emit("embedding", shape, "float32", weight=x, indices=indices, **options)
    if isinstance(indices, np.ndarray) and indices.dtype != object:
        indices = indices.astype(np.int64)
    return e.emit("index", shape, aten.dtype_of(x), x=x, indices=[*[None] * axis, indices])


@translates("take")
def take(e: Emitter, x: Operand, indices: Operand, axis: int | None) -> Operand:
    if axis is None:
        x, axis = aten.reshape(e, x, [product(x.shape)]), 0
    return _looked_up(e, x, indices, axis, wraps=True)


@translates("GatherV2", "ResourceGather")
def gather(e: Emitter, op: tf.Operation, x: Operand, indices: Operand, dim: Operand | None = None) -> Operand:
    shared = op.get_attr("batch_dims") % max(indices.ndim + 1, 1)
    if op.get_attr("batch_dims") < 0:
        shared -= 1
    axis = shared if dim is None else fixed(dim, "an axis") % x.ndim
    if not shared:
        return _looked_up(e, x, indices, axis, wraps=False)
    added = indices.ndim - shared
    picked = _indexed(e, aten.move_axis(e, x, axis, shared), [*_counted(e, indices.shape, shared), indices])
    between = range(indices.ndim, indices.ndim + axis - shared)
    order = [*range(shared), *between, *range(shared, shared + added), *range(between.stop, picked.ndim)]
    return aten.permute(e, picked, order)


def _counted(e: Emitter, shape: Any, axes: int) -> list[Operand]:
    """Return all places along each of the first axes, so that they broadcast to the shape."""
    lines = [aten.arange(e, shape[axis]) for axis in range(axes)]
    return [aten.reshape(e, line, [*line.shape, *[1] * (len(shape) - 1 - axis)]) for axis, line in enumerate(lines)]


def _indexed(e: Emitter, x: Operand, indices: list[Operand]) -> Value:
    shape = (*broadcast(*(each.shape for each in indices)), *x.shape[len(indices) :])
    return e.emit("index", shape, aten.dtype_of(x), x=x, indices=indices)


def _columns(e: Emitter, indices: Operand) -> list[Operand]:
    if not isinstance(indices.shape[-1], int):
        raise Unsupported("indices for a number of axes that depends on the data")
    return [aten.select(e, indices, -1, column) for column in range(indices.shape[-1])]


@translates("GatherNd", "ResourceGatherNd")
def gather_nd(e: Emitter, op: tf.Operation, x: Operand, indices: Operand) -> Operand:
    return _indexed(e, x, _columns(e, indices))


@translates("TensorScatterUpdate", "TensorScatterAdd")
def scatter(e: Emitter, op: tf.Operation, x: Operand, indices: Operand, updates: Operand) -> Operand:
    accumulate = op.type != "TensorScatterUpdate"
    return e.like("index_put", x, indices=_columns(e, indices), values=updates, accumulate=accumulate)


@translates("ScatterNd")
def scatter_into_zeros(e: Emitter, op: tf.Operation, indices: Operand, updates: Operand, shape: Operand) -> Operand:
    return scatter(e, op, e.full(e.lengths(shape), 0, aten.dtype_of(updates)), indices, updates)


@translates("UnsortedSegmentSum")
def segment_sum(e: Emitter, op: tf.Operation, x: Operand, segments: Operand, count: Operand) -> Operand:
    """Add up each segment. TensorFlow drops what has a negative number, which here goes into a last, spare row."""
    rows = e.length(count)
    zeros = e.full((rows + 1, *x.shape[segments.ndim :]), 0, aten.dtype_of(x))
    places = aten.where(e, aten.binary(e, "lt", e.tensor(segments), 0), rows, segments, aten.dtype_of(segments))
    return aten.narrow(e, e.like("index_put", zeros, indices=[places], values=x, accumulate=True), 0, 0, -1)


@translates("Bincount", "DenseBincount")
def bincount(e: Emitter, op: tf.Operation, x: Operand, size: Operand, weights: Operand) -> Operand:
    dtype = graph_dtype(op.outputs[0].dtype)
    if op.type == "Bincount":
        x = aten.reshape(e, x, [product(x.shape)])
    hits = aten.binary(e, "eq", aten.unsqueeze(e, x, -1), aten.arange(e, e.length(size), dtype=aten.dtype_of(x)))
    if op.type == "DenseBincount" and op.get_attr("binary_output"):
        return aten.cast(e, aten.reduce(e, "any", hits, [-2], False), dtype)
    counted = aten.cast(e, hits, dtype)
    if 0 not in weights.shape:
        counted = aten.binary(e, "mul", counted, aten.reshape(e, weights, (*x.shape, 1)))
    return aten.reduce(e, "sum", counted, [-2], False)


@translates("Where")
def nonzero(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return e.emit("nonzero", (e.sizes.unknown(), x.ndim), "int64", x=x)


@translates("OneHot")
def one_hot(e: Emitter, op: tf.Operation, indices: Operand, depth: Operand, on: Operand, off: Operand) -> Operand:
    """Compare with all places. Unlike torch's own function, that gives no hit for an index out of range."""
    places = aten.arange(e, e.length(depth), dtype=aten.dtype_of(indices))
    hits = aten.binary(e, "eq", aten.unsqueeze(e, indices, -1), places)
    dtype = graph_dtype(op.outputs[0].dtype)
    is_plain = isinstance(on, np.ndarray) and isinstance(off, np.ndarray) and on == 1 and off == 0
    result = aten.cast(e, hits, dtype) if is_plain else aten.where(e, hits, on, off, dtype)
    return aten.move_axis(e, result, -1, op.get_attr("axis"))


@translates("ReverseSequence")
def reverse_sequence(e: Emitter, op: tf.Operation, x: Operand, lengths: Operand) -> Operand:
    axes = [op.get_attr("batch_dim") % x.ndim, op.get_attr("seq_dim") % x.ndim]
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    x = aten.permute(e, x, order)
    rows, times = _counted(e, x.shape[:2], 2)
    ends = aten.unsqueeze(e, aten.cast(e, lengths, "int64"), 1)
    mirrored = aten.binary(e, "sub", aten.binary(e, "sub", ends, 1), times)
    places = aten.where(e, aten.binary(e, "lt", times, ends), mirrored, times)
    return aten.permute(e, _indexed(e, x, [rows, places]), np.argsort(order).tolist())


@translates("MatrixBandPart")
def band_part(e: Emitter, op: tf.Operation, x: Operand, below: Operand, above: Operand) -> Operand:
    lower, upper = fixed(below, "a band"), fixed(above, "a band")
    if lower >= 0:
        x = e.like("triu", x, diagonal=-lower)
    return e.like("tril", x, diagonal=upper) if upper >= 0 else x


def _main_diagonal(offset: Operand) -> None:
    if np.any(fixed(offset, "a diagonal")):
        raise Unsupported("another diagonal than the main one")


@translates("MatrixDiagV3")
def from_diagonal(e: Emitter, op: tf.Operation, x: Operand, offset: Operand, *sizes_and_filling: Operand) -> Operand:
    _main_diagonal(offset)
    *sizes, filling = sizes_and_filling
    if any(samples_of(e.length(size))[0] not in (-1, samples_of(x.shape[-1])[0]) for size in sizes):
        raise Unsupported("a matrix that is not square")
    rows, columns = _counted(e, [x.shape[-1]] * 2, 2)
    return aten.where(e, aten.binary(e, "eq", rows, columns), aten.unsqueeze(e, x, -1), filling, aten.dtype_of(x))


@translates("MatrixDiagPartV3")
def diagonal(e: Emitter, op: tf.Operation, x: Operand, offset: Operand, filling: Operand) -> Operand:
    _main_diagonal(offset)
    shape = (*x.shape[:-2], combined("minimum", *x.shape[-2:]))
    return e.emit("diagonal", shape, aten.dtype_of(x), x=x, offset=0, dim1=x.ndim - 2, dim2=x.ndim - 1)
