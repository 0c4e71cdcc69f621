"""The translations of reductions, running sums, softmax and sorting."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.ops.shapes import fixed, fixed_list
from models_tf.convert.capture.sizes import product
from models_tf.convert.capture.static_values import as_array

_REDUCTIONS = {"Sum": "sum", "Mean": "mean", "Max": "amax", "Min": "amin", "Prod": "prod", "All": "all", "Any": "any"}


@translates(*_REDUCTIONS)
def reduce(e: Emitter, op: tf.Operation, x: Operand, dims: Operand) -> Operand:
    axes, keepdim, dtype = fixed_list(dims, "an axis"), op.get_attr("keep_dims"), aten.dtype_of(x)
    is_count = op.type == "Sum" and "int" in dtype and len(axes) == x.ndim and not keepdim
    if is_count and isinstance(x, Value) and x.filling is not None:  # how a functional model gets a size
        return as_array(product(x.shape) * int(x.filling))
    if op.type == "Mean" and dtype != "float32":
        total = aten.reduce(e, "sum", x, axes, keepdim)
        count = product(x.shape[axis] for axis in axes)
        return e.emit("div", total.shape, dtype, x=total, other=count, rounding_mode="trunc")
    return aten.reduce(e, _REDUCTIONS[op.type], x, axes, keepdim)


@translates("L2Loss")
def half_sum_of_squares(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return aten.binary(e, "div", aten.reduce(e, "sum", e.like("square", x), range(x.ndim), False), 2.0)


@translates("EuclideanNorm")
def norm(e: Emitter, op: tf.Operation, x: Operand, dims: Operand) -> Operand:
    total = aten.reduce(e, "sum", e.like("square", x), fixed_list(dims, "an axis"), op.get_attr("keep_dims"))
    return e.like("sqrt", total)


def _position(op: str, e: Emitter, x: Operand, axis: int | None, keepdims: bool, dtype: str = "int32") -> Operand:
    """Return the place of the largest or smallest value, along an axis or among all elements."""
    if axis is None:
        place = _position(op, e, aten.reshape(e, x, [product(x.shape)]), 0, False, dtype)
        return aten.reshape(e, place, [1] * x.ndim) if keepdims else place
    axis %= x.ndim
    if aten.dtype_of(x) == "bool":
        x = aten.cast(e, x, "int32")
    places = e.emit(op, (*x.shape[:axis], *x.shape[axis + 1 :]), "int64", x=x, dim=axis, keepdim=False)
    return aten.cast(e, aten.unsqueeze(e, places, axis) if keepdims else places, dtype)


@translates("ArgMax", "ArgMin")
def position(e: Emitter, op: tf.Operation, x: Operand, dim: Operand) -> Operand:
    return _position(op.type.lower(), e, x, fixed(dim, "an axis"), False, graph_dtype(op.outputs[0].dtype))


def _keras_position(op: str, e: Emitter, x: Operand, **arguments: Any) -> Operand:
    """Keras, unlike TensorFlow and torch, puts -0 below 0. Only its reciprocal shows the sign of a zero."""
    x = e.tensor(x)
    if x.dtype == "float32" and x.op not in ("softmax", "sigmoid", "linear"):
        x = aten.where(e, aten.binary(e, "eq", e.like("reciprocal", x), -np.inf), -1e-37, x, "float32")
    return _position(op, e, x, **arguments)


translates("argmax")(functools.partial(_keras_position, "argmax"))
translates("argmin")(functools.partial(_keras_position, "argmin"))


@translates("Cumsum", "Cumprod")
def running(e: Emitter, op: tf.Operation, x: Operand, dim: Operand) -> Operand:
    axis = fixed(dim, "an axis") % x.ndim
    flipped = [axis] if op.get_attr("reverse") else []
    x = aten.flip(e, x, flipped)
    if op.get_attr("exclusive"):
        sides = [(int(other == axis), 0) for other in range(x.ndim)]
        x = aten.narrow(e, aten.pad(e, x, sides, value=int(op.type == "Cumprod")), axis, 0, -1)
    return aten.flip(e, e.like(op.type.lower(), x, dim=axis), flipped)


@translates("TopKV2")
def top_k(e: Emitter, op: tf.Operation, x: Operand, k: Operand) -> list[Operand]:
    """Sort, and take the first. TensorFlow puts ties in their own order, which torch's `topk` does not promise."""
    outputs = [(x.shape, aten.dtype_of(x)), (x.shape, "int64")]
    values, places = e.emit_all("sort", outputs, x=x, dim=x.ndim - 1, descending=True, stable=True)
    count = e.length(k)
    first_places = aten.cast(e, aten.narrow(e, places, -1, 0, count), graph_dtype(op.outputs[1].dtype))
    return [aten.narrow(e, values, -1, 0, count), first_places]


def _softmax(op: str, e: Emitter, x: Operand, axis: Any) -> Operand:
    x = aten.cast(e, x, "float32")
    if axis is None:
        return aten.reshape(e, _softmax(op, e, aten.reshape(e, x, [product(x.shape)]), 0), x.shape)
    return e.like(op, x, dim=int(np.ravel(axis)[0]) % x.ndim)


translates("softmax")(lambda e, x, axis: _softmax("softmax", e, x, axis))
translates("log_softmax")(lambda e, x, axis: _softmax("log_softmax", e, x, axis))
translates("Softmax")(lambda e, op, x: _softmax("softmax", e, x, -1))
translates("LogSoftmax")(lambda e, op, x: _softmax("log_softmax", e, x, -1))
