"""The translations of ops that make, reshape, join, split, repeat and pad tensors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.sizes import Length, Size, broadcast, product
from models_tf.convert.capture.static_values import as_array
from models_tf.convert.tensor import Unsupported


def fixed(x: Operand, what: str) -> Any:
    """Return an argument that must be known while the model is captured, as a number or a list."""
    if isinstance(x, Value) or x.dtype == object:
        raise Unsupported(f"{what} that is not a constant")
    return x.tolist()


def fixed_list(x: Operand, what: str) -> list[int]:
    return list(np.ravel(fixed(x, what)).tolist())


translates("ReadVariableOp")(lambda e, op, x: x)
translates("VariableShape")(lambda e, op, x: as_array(list(x.shape)))
translates("Rank")(lambda e, op, x: as_array(x.ndim))
translates("Size")(lambda e, op, x: as_array(product(x.shape)))
translates("ZerosLike")(lambda e, op, x: e.full(x.shape, 0, aten.dtype_of(x)))
translates("OnesLike")(lambda e, op, x: e.full(x.shape, 1, aten.dtype_of(x)))
translates("BroadcastArgs")(lambda e, op, *shapes: as_array(broadcast(*(tuple(e.lengths(each)) for each in shapes))))
translates("Transpose")(lambda e, op, x, dims: aten.permute(e, x, fixed(dims, "an order of axes")))
translates("ExpandDims")(lambda e, op, x, dim: aten.unsqueeze(e, x, fixed_list(dim, "an axis")[0]))
translates("ConcatV2")(lambda e, op, tensors, dim: aten.cat(e, tensors, fixed(dim, "an axis")))
translates("Pack")(lambda e, op, tensors: aten.stack(e, tensors, op.get_attr("axis")))
translates("ReverseV2")(lambda e, op, x, dims: aten.flip(e, x, fixed_list(dims, "an axis")))
translates("BroadcastTo")(lambda e, op, x, shape: aten.expand(e, x, e.lengths(shape)))


@translates("Fill")
def fill(e: Emitter, op: tf.Operation, shape: Operand, value: Operand) -> Operand:
    if isinstance(value, np.ndarray) and value.dtype != object:
        return e.full(e.lengths(shape), value, aten.dtype_of(value))
    return aten.expand(e, value, e.lengths(shape))


@translates("Range")
def arange(e: Emitter, op: tf.Operation, start: Operand, end: Operand, step: Operand) -> Operand:
    dtype = graph_dtype(op.outputs[0].dtype)
    if dtype != "float32":
        return aten.arange(e, e.length(end), e.length(start), fixed(step, "a step"), dtype)
    if all(isinstance(each, np.ndarray) for each in (start, end, step)):
        return np.asarray(tf.range(start, end, step))
    steps = e.like("ceil", aten.binary(e, "div", aten.binary(e, "sub", end, start), step))
    count = e.length(aten.cast(e, steps, "int32"))
    return aten.binary(e, "add", aten.binary(e, "mul", aten.arange(e, count, dtype=dtype), step), start)


@translates("Reshape")
def reshape(e: Emitter, op: tf.Operation, x: Operand, wanted: Operand) -> Operand:
    shape = e.lengths(wanted)
    if -1 in shape:
        shape[shape.index(-1)] = _remaining(x.shape, [length for length in shape if length != -1])
    return aten.reshape(e, x, shape)


def _remaining(before: Sequence[Length], others: Sequence[Length]) -> Length:
    """Return the size that a reshape leaves open. Equal sizes cancel first, so that no sample overflows."""
    before, left = list(before), []
    for length in others:
        if length in before:
            before.remove(length)
        else:
            left.append(length)
    return product(before) // product(left)


@translates("Squeeze")
def squeeze(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    axes = [dim % x.ndim for dim in op.get_attr("squeeze_dims")]
    if not axes and any(isinstance(length, Size) for length in x.shape):
        raise Unsupported("no axis is named, so a free one would vanish at a size of 1")
    axes = axes or [axis for axis, length in enumerate(x.shape) if length == 1]
    return aten.reshape(e, x, [length for axis, length in enumerate(x.shape) if axis not in axes])


@translates("Unpack")
def unpack(e: Emitter, op: tf.Operation, x: Operand) -> list[Any]:
    dim = op.get_attr("axis") % x.ndim
    shape = (*x.shape[:dim], *x.shape[dim + 1 :])
    if e.is_weight(x) or e.is_in_step or not isinstance(x.shape[dim], int):
        return [aten.select(e, x, dim, index) for index in range(op.get_attr("num"))]
    # A pass puts each frame just before its first reader, which makes the steps of a Python loop alike.
    return e.emit_all("unbind", [(shape, aten.dtype_of(x))] * op.get_attr("num"), x=x, dim=dim)


def _pieces(e: Emitter, x: Operand, dim: int, lengths: Sequence[Length]) -> list[Operand]:
    pieces = []
    start: Length = 0
    for length in lengths:
        pieces.append(aten.narrow(e, x, dim, start, start + length))
        start += length
    return pieces


@translates("Split")
def split(e: Emitter, op: tf.Operation, dim: Operand, x: Operand) -> list[Operand]:
    axis, count = fixed(dim, "an axis"), op.get_attr("num_split")
    return _pieces(e, x, axis, [x.shape[axis] // count] * count)


@translates("SplitV")
def split_unevenly(e: Emitter, op: tf.Operation, x: Operand, sizes: Operand, dim: Operand) -> list[Operand]:
    axis, lengths = fixed(dim, "an axis"), e.lengths(sizes)
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(length for length in lengths if length != -1)
    return _pieces(e, x, axis, lengths)


@translates("Tile")
def tile(e: Emitter, op: tf.Operation, x: Operand, multiples: Operand) -> Operand:
    counts = e.lengths(multiples)
    shape = [length * count for length, count in zip(x.shape, counts, strict=True)]
    if all(1 in pair for pair in zip(x.shape, counts, strict=True)):
        return aten.expand(e, x, shape)
    return e.emit("repeat", shape, aten.dtype_of(x), x=x, repeats=counts)


@translates("repeat")
def repeat(e: Emitter, x: Operand, repeats: Any, axis: int | None) -> Operand:
    if axis is None:
        x, axis = aten.reshape(e, x, [product(x.shape)]), 0
    counts: Any = repeats if isinstance(repeats, Value) else np.array(repeats)
    shape = list(x.shape)
    if all(length == 1 for length in counts.shape):
        counts = e.lengths(counts)[0]
        shape[axis] *= counts
        if x.shape[axis] == 1:
            return aten.expand(e, x, shape)
    else:
        shape[axis] = e.sizes.unknown() if isinstance(counts, Value) else sum(counts.tolist())
    return e.emit("repeat_interleave", shape, aten.dtype_of(x), x=x, repeats=counts, dim=axis % x.ndim)


def _sides(e: Emitter, amounts: Operand) -> list[list[Length]]:
    flat = e.lengths(amounts)
    return [flat[at : at + 2] for at in range(0, len(flat), 2)]


@translates("Pad", "PadV2")
def pad(e: Emitter, op: tf.Operation, x: Operand, amounts: Operand, value: Operand | None = None) -> Operand:
    filling = 0 if value is None else aten.shortest_number(fixed(value, "a padding value"))
    return aten.pad(e, x, _sides(e, amounts), value=filling)


@translates("MirrorPad")
def mirror_pad(e: Emitter, op: tf.Operation, x: Operand, amounts: Operand) -> Operand:
    """Join flipped slices. torch reflects only the last axes, and cannot repeat the edge."""
    edge = int(op.get_attr("mode") == b"REFLECT")
    for axis, (before, after) in enumerate(_sides(e, amounts)):
        pieces = [x]
        if before:
            pieces.insert(0, aten.flip(e, aten.narrow(e, x, axis, edge, edge + before), [axis]))
        if after:
            pieces.append(aten.flip(e, aten.narrow(e, x, axis, -edge - after, -edge or None), [axis]))
        x = aten.cat(e, pieces, axis)
    return x


@translates("Roll")
def roll(e: Emitter, op: tf.Operation, x: Operand, shifts: Operand, dims: Operand) -> Operand:
    axes = [dim % x.ndim for dim in fixed_list(dims, "an axis")]
    return e.like("roll", x, shifts=fixed_list(shifts, "a shift"), dims=axes)


def _blocks(op: tf.Operation) -> int:
    if op.get_attr("data_format") != b"NHWC":
        raise Unsupported("channels first")
    return int(op.get_attr("block_size"))


@translates("DepthToSpace")
def depth_to_space(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    (batch, height, width, channels), size = x.shape, _blocks(op)
    blocks = aten.reshape(e, x, [batch, height, width, size, size, channels // size**2])
    spread = aten.permute(e, blocks, [0, 1, 3, 2, 4, 5])
    return aten.reshape(e, spread, [batch, height * size, width * size, channels // size**2])


@translates("SpaceToDepth")
def space_to_depth(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    (batch, height, width, channels), size = x.shape, _blocks(op)
    blocks = aten.reshape(e, x, [batch, height // size, size, width // size, size, channels])
    gathered = aten.permute(e, blocks, [0, 1, 3, 2, 4, 5])
    return aten.reshape(e, gathered, [batch, height // size, width // size, channels * size**2])


@translates("SpaceToBatchND")
def space_to_batch(e: Emitter, op: tf.Operation, x: Operand, block: Operand, amounts: Operand) -> Operand:
    sizes = fixed(block, "a block")
    x = aten.pad(e, x, [(0, 0), *_sides(e, amounts), *[(0, 0)] * (x.ndim - 1 - len(sizes))])
    counts, rest = [x.shape[axis] // size for axis, size in enumerate(sizes, 1)], x.shape[1 + len(sizes) :]
    split = aten.reshape(
        e, x, [x.shape[0], *(each for pair in zip(counts, sizes, strict=True) for each in pair), *rest]
    )
    end = 1 + 2 * len(sizes)
    moved = aten.permute(e, split, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, split.ndim)])
    return aten.reshape(e, moved, [x.shape[0] * math.prod(sizes), *counts, *rest])


@translates("BatchToSpaceND")
def batch_to_space(e: Emitter, op: tf.Operation, x: Operand, block: Operand, crops: Operand) -> Operand:
    sizes = fixed(block, "a block")
    axes, batch = len(sizes), x.shape[0] // math.prod(sizes)
    split = aten.reshape(e, x, [*sizes, batch, *x.shape[1:]])
    interleaved = [axis for at in range(axes) for axis in (axes + 1 + at, at)]
    moved = aten.permute(e, split, [axes, *interleaved, *range(2 * axes + 1, split.ndim)])
    lengths = [x.shape[axis] * size for axis, size in enumerate(sizes, 1)]
    x = aten.reshape(e, moved, [batch, *lengths, *x.shape[axes + 1 :]])
    for axis, (before, after) in enumerate(_sides(e, crops), 1):
        x = aten.narrow(e, x, axis, before, x.shape[axis] - after)
    return x
