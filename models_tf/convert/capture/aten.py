"""The graph's common ops as functions that work out their result's shape, and leave out what changes nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.sizes import Length, Size, broadcast, sliced_length

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def dtype_of(x: Operand) -> str:
    return graph_dtype(x.dtype)


def permute(e: Emitter, x: Operand, dims: Sequence[int]) -> Operand:
    dims = [int(dim) % x.ndim for dim in dims]
    if dims == sorted(dims):
        return x
    moved: Operand = e.view("permute", x, [x.shape[dim] for dim in dims], lambda a: a.transpose(dims), dims=dims)
    return moved


def move_axis(e: Emitter, x: Operand, start: int, end: int) -> Operand:
    dims = list(range(x.ndim))
    dims.insert(end % x.ndim, dims.pop(start))
    return permute(e, x, dims)


def reshape(e: Emitter, x: Operand, shape: Sequence[Length]) -> Operand:
    if tuple(shape) == x.shape:
        return x
    free = sum(isinstance(length, Size) for length in shape)
    if isinstance(x, Value) and x.filling is not None:
        return e.full(shape, x.filling, x.dtype)
    if free and (isinstance(x, np.ndarray) or e.is_weight(x)):
        return e.emit("reshape", shape, dtype_of(x), x=x, shape=list(shape))
    sizes = {"shape": list(shape)} if free > 1 else {}  # a single one follows from the others
    reshaped: Operand = e.view("reshape", x, shape, lambda a: a.reshape(shape), **sizes)
    return reshaped


def unsqueeze(e: Emitter, x: Operand, dim: int) -> Operand:
    dim %= x.ndim + 1
    return reshape(e, x, (*x.shape[:dim], 1, *x.shape[dim:]))


def expand(e: Emitter, x: Operand, shape: Sequence[Length]) -> Operand:
    if tuple(shape) == x.shape:
        return x
    x = e.tensor(x)
    if x.filling is not None:
        return e.full(shape, x.filling, x.dtype)
    expanded = e.emit("expand", shape, x.dtype, x=x, size=list(shape))
    expanded.unexpanded = x.unexpanded or x
    return expanded


def cat(e: Emitter, tensors: Sequence[Operand], dim: int) -> Operand:
    pieces = [piece for piece in tensors if 0 not in piece.shape] or tensors[:1]
    if len(pieces) == 1:
        return pieces[0]
    dim %= pieces[0].ndim
    shape = list(broadcast(*((*piece.shape[:dim], 1, *piece.shape[dim + 1 :]) for piece in pieces)))
    shape[dim] = sum(piece.shape[dim] for piece in pieces)
    return e.emit("cat", shape, dtype_of(pieces[0]), tensors=pieces, dim=dim)


def stack(e: Emitter, tensors: Sequence[Operand], dim: int) -> Operand:
    if len(tensors) == 1:
        return unsqueeze(e, tensors[0], dim)
    shape = list(broadcast(*(piece.shape for piece in tensors)))
    dim %= len(shape) + 1
    shape.insert(dim, len(tensors))
    return e.emit("stack", shape, dtype_of(tensors[0]), tensors=list(tensors), dim=dim)


def narrow(e: Emitter, x: Operand, dim: int, start: Length | None, end: Length | None, step: int = 1) -> Operand:
    """Return the slice along one axis."""
    dim %= x.ndim
    length = sliced_length(x.shape[dim], start, end, step)
    if length == x.shape[dim]:
        return x
    shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    if isinstance(x, Value) and x.filling is not None:
        return e.full(shape, x.filling, x.dtype)
    bounds = {"dim": dim, "start": start or 0, "end": end, "step": step}
    if isinstance(start, Size) or isinstance(end, Size):
        return e.emit("slice", shape, dtype_of(x), x=x, **bounds)
    part: Operand = e.view("slice", x, shape, lambda a: a[(*[slice(None)] * dim, slice(start, end, step))], **bounds)
    return part


def select(e: Emitter, x: Operand, dim: int, index: Length) -> Operand:
    dim %= x.ndim
    shape = (*x.shape[:dim], *x.shape[dim + 1 :])
    if x.shape[dim] == 1 and index in (0, -1):
        return reshape(e, x, shape)
    if isinstance(index, Size) and x.shape[dim] - index == 1:
        index = -1
    if isinstance(index, Size):
        return e.emit("select", shape, dtype_of(x), x=x, dim=dim, index=index)
    chosen: Operand = e.view("select", x, shape, lambda a: np.take(a, index, dim), dim=dim, index=index)
    return chosen


def flip(e: Emitter, x: Operand, dims: Sequence[int]) -> Operand:
    return e.like("flip", x, dims=[int(dim) % x.ndim for dim in dims]) if len(dims) else x


def pad(e: Emitter, x: Operand, sides: Sequence[Sequence[Length]], mode: str = "constant", value: float = 0) -> Operand:
    """Pad each axis by its pair of amounts."""
    padded = [axis for axis, amounts in enumerate(sides) if any(amounts)]
    if not padded:
        return x
    shape = [length + before + after for length, (before, after) in zip(x.shape, sides, strict=True)]
    amounts = [amount for pair in reversed(sides[padded[0] :]) for amount in pair]
    return e.emit("pad", shape, dtype_of(x), x=x, pad=amounts, mode=mode, value=value)


def arange(e: Emitter, end: Length, start: Length = 0, step: int = 1, dtype: str = "int64") -> Value:
    count = (end - start + (step - 1 if step > 0 else step + 1)) // step
    return e.emit("arange", (count,), dtype, start=start, end=end, step=step)


def cast(e: Emitter, x: Operand, dtype: str) -> Operand:
    if isinstance(x, np.ndarray):
        return e.tensor(x, dtype) if x.dtype == object else x.astype(dtype)
    if x.dtype == dtype:
        return x
    if x.filling is not None:
        return e.full(x.shape, np.array(x.filling).astype(dtype), dtype)
    return e.emit("cast", x.shape, dtype, x=x)


def elementwise(e: Emitter, op: str, dtype: str | None = None, /, **operands: Any) -> Value:
    """Return an op of operands that broadcast. Each may also be a number, and is made one where it can be."""
    arrays = {key: x if isinstance(x, Value) else np.asarray(x) for key, x in operands.items()}
    shape = broadcast(*(x.shape for x in arrays.values()))
    typed = [x for key, x in arrays.items() if key != "condition"]
    dtype = dtype or ("bool" if op in _COMPARISONS else dtype_of(next((x for x in typed if x.ndim), typed[0])))
    smaller: dict[str, Any] = dict(arrays)
    for key, x in arrays.items():
        others = [other for other_key, other in smaller.items() if other_key != key]
        smallest = _smallest_form(x)
        shapes = [getattr(each, "shape", ()) for each in (*others, smallest)]
        has_tensor = any(isinstance(each, Value | np.ndarray) for each in (*others, smallest))
        is_number = not isinstance(smallest, Value | np.ndarray)
        if broadcast(*shapes) == shape and has_tensor and not (is_number and key == "condition"):
            smaller[key] = smallest
    return e.emit(op, shape, dtype, **smaller)


def _smallest_form(x: Operand) -> Any:
    """Return the number or the smaller tensor that `x` repeats, or else `x`."""
    if isinstance(x, Value):
        return x.unexpanded or x if x.filling is None else shortest_number(x.filling)
    if x.size == 1:
        return shortest_number(x.item())
    return x


def shortest_number(number: Any) -> Any:
    """Return a float with the fewest digits that give the same float32, as its author will have typed it."""
    if not isinstance(number, float) or abs(number) == _LARGEST_FLOAT:  # rounded, that one would overflow
        return number
    return float(str(np.float32(number)))


def binary(e: Emitter, op: str, x: Any, other: Any) -> Value:
    return elementwise(e, op, x=x, other=other)


def where(e: Emitter, condition: Operand, x: Any, other: Any, dtype: str | None = None) -> Operand:
    return elementwise(e, "where", dtype, condition=condition, x=x, other=other)


def reduce(e: Emitter, op: str, x: Operand, dims: Sequence[int], keepdim: bool) -> Operand:
    axes = sorted({int(dim) % x.ndim for dim in dims}) if x.ndim else []
    if not axes:
        return x
    shape = [1 if axis in axes else length for axis, length in enumerate(x.shape) if keepdim or axis not in axes]
    return e.emit(op, shape, dtype_of(x), x=x, dim=axes, keepdim=keepdim)


def matmul(e: Emitter, x: Operand, other: Operand) -> Value:
    shape = (*broadcast(x.shape[:-2], other.shape[:-2]), x.shape[-2], other.shape[-1])
    return e.emit("matmul", shape, dtype_of(x), x=x, other=other)
