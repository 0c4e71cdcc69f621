"""The Keras forms of reductions: sums, extremes, variances and norms."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import maximum, minimum, where
from models_tf.convert.ops.nans import nan_mask, with_nans
from models_tf.convert.tensor import Tensor


def _axes(x: Tensor, dim: Any) -> list[int]:
    """Return the axes that torch's `dim` names: one, several, or all if it is None or empty."""
    if x.rank == 0:
        return []
    if isinstance(dim, int):
        return [dim % x.rank]
    return [axis % x.rank for axis in dim or range(x.rank)]


def reduced(function: Callable[..., Any], x: Tensor, dim: Any = None, keepdim: bool = True) -> Tensor:
    """Return `x` reduced over torch's `dim` by a Keras function of a tensor and its axes."""
    axes = _axes(x, dim)
    held = [x.order.index(axis) for axis in axes if axis in x.order]
    if held:
        result = function(x.keras, held[0] if len(held) == 1 else tuple(sorted(held)))
        x = Tensor(result, tuple(axis for axis in x.order if axis not in axes), x.rank)
    return x if keepdim else x.squeezed(*axes)


for _name, _function in {
    "sum": ops.sum,
    "mean": ops.mean,
    "prod": ops.prod,
    "any": ops.any,
    "all": ops.all,
}.items():
    op(_name)(
        lambda b, x, dim=None, keepdim=False, function=_function: reduced(function, x.cast(b.out.dtype), dim, keepdim)
    )


def extreme(function: Callable[..., Any], b: Builder, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Return the largest or the smallest value."""
    result = reduced(function, x.cast(x.numeric_kind), dim, keepdim)
    if b.keeps_nan and x.kind == "float32":
        return with_nans(b, result, reduced(ops.max, nan_mask(x), dim, keepdim))
    return result


def position(
    function: Callable[..., Any], b: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    """Return the place of the largest or smallest value, along `dim` or among all elements."""
    x = x.cast(x.numeric_kind)
    if x.kind == "int64":  # TFLite finds its extreme, but not the place
        best = reduced(ops.max if function is ops.argmax else ops.min, x, dim)
        return position(ops.argmax, b, b.combine(ops.equal, x, best), dim, keepdim)
    if x.kind == "float32":
        x = x.with_values(ops.where(ops.equal(x.keras, 0.0), 0.0, x.keras))  # Keras would put -0 below 0
        nans = nan_mask(x)  # torch gives the place of the first NaN
        marks = nans if function is ops.argmax else b.combine(ops.negative, nans)
        x = where(b, b.combine(ops.greater, reduced(ops.max, nans, dim), 0.0), marks, x)
    if dim is None:
        return Tensor(function(ops.reshape(x.to_keras(), [-1]), 0), (), x.rank if keepdim else 0)
    return reduced(function, x.with_axes(dim), dim, keepdim)


def _max_or_min(
    functions: Any, b: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False, other: Any = None
) -> Any:
    """Compute torch's `max` or `min`: of two tensors, of all elements, or along `dim` and with its places."""
    overall, place, pairwise = functions
    if other is not None:
        return pairwise(b, x, other)
    values = extreme(overall, b, x, dim, keepdim)
    return values if dim is None else [values, position(place, b, x, dim, keepdim)]


op("amax")(functools.partial(extreme, ops.max))
op("amin")(functools.partial(extreme, ops.min))
op("argmax")(functools.partial(position, ops.argmax))
op("argmin")(functools.partial(position, ops.argmin))
op("max")(functools.partial(_max_or_min, (ops.max, ops.argmax, maximum)))
op("min")(functools.partial(_max_or_min, (ops.min, ops.argmin, minimum)))


@op("var")
def variance(
    b: Builder,
    x: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> Tensor:
    for _ in range(2):  # the second removes the error of the first mean, which would be all of a constant's variance
        x = b.combine(ops.subtract, x, reduced(ops.mean, x, dim))
    squares = b.combine(ops.square, x)
    count = functools.reduce(operator.mul, (b.length(x, axis) for axis in _axes(x, dim)), 1)
    if not isinstance(count, int):
        count = ops.cast(count, "float32")
    if correction is None:
        correction = 1 if unbiased else 0
    total = reduced(ops.sum, squares, dim, keepdim)
    return total.with_values(total.keras / (count - float(correction)))


@op("std")
def deviation(b: Builder, x: Tensor, **arguments: Any) -> Tensor:
    return b.combine(ops.sqrt, variance(b, x, **arguments))


@op("var_mean", "std_mean")
def spread_and_mean(b: Builder, x: Tensor, dim: Any = None, keepdim: bool = False, **correction: Any) -> list[Tensor]:
    spread = variance if b.node.op == "var_mean" else deviation
    return [spread(b, x, dim=dim, keepdim=keepdim, **correction), reduced(ops.mean, x, dim, keepdim)]


@op("logsumexp")
def logsumexp(b: Builder, x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    limit = float(np.finfo(np.float32).max)  # an infinity less itself would be NaN
    largest = b.combine(lambda x: ops.stop_gradient(ops.clip(x, -limit, limit)), reduced(ops.max, x, dim))
    total = reduced(ops.sum, b.combine(lambda x, largest: ops.exp(x - largest), x, largest), dim)
    result = b.combine(lambda total, largest: ops.log(total) + largest, total, largest)
    return result if keepdim else result.squeezed(*_axes(x, dim))


def _root(x: Any) -> Any:
    """Return the square root, with a gradient of 0 at 0, as torch's norm has."""
    is_zero = ops.equal(x, 0.0)
    return ops.where(is_zero, 0.0, ops.sqrt(ops.where(is_zero, 1.0, x)))


@op("linalg_vector_norm", "norm")
def norm(b: Builder, x: Tensor, ord: Any = 2, p: Any = None, dim: Any = None, keepdim: bool = False) -> Tensor:
    power = float(ord if p is None else p)
    if math.isinf(power):
        return reduced(ops.max if power > 0 else ops.min, b.combine(ops.abs, x), dim, keepdim)
    if not power:
        return reduced(ops.sum, b.combine(ops.not_equal, x, 0).cast("float32"), dim, keepdim)
    if power == 2:
        total = reduced(ops.sum, b.combine(ops.square, x), dim, keepdim)
        return b.combine(_root, total)
    total = reduced(ops.sum, b.combine(lambda x: ops.power(ops.abs(x), power), x), dim, keepdim)
    return b.combine(lambda x: ops.power(x, 1 / power), total)
