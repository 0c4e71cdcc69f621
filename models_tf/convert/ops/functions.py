"""The Keras forms of exponential, trigonometric and other functions of floats, from ops that TFLite has built in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.nans import with_nans_of
from models_tf.convert.tensor import Tensor


def unary(function: Callable[..., Any], *names: str) -> None:
    """Register ops that are a function of one float tensor and of the op's other arguments."""

    def convert(b: Builder, x: Tensor, **named: Any) -> Tensor:
        return with_nans_of(b, x.with_values(function(x.cast("float32").keras, **named)), x)

    op(*names)(convert)


def _binary(function: Callable[..., Any], name: str) -> None:
    op(name)(lambda b, x, other: b.combine(function, b.tensor(x), b.tensor(other), kind="float32"))


def erf(x: Any) -> Any:
    """Return the error function within 1.5e-7: by Abramowitz and Stegun's formula 7.1.26, and near 0 by its series."""
    sign = ops.where(ops.less(x, 0.0), -1.0, 1.0)
    t = 1 / (1 + 0.3275911 * sign * x)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    near = ops.clip(x, -0.25, 0.25)
    square = near * near
    small = 2 / math.sqrt(math.pi) * near * (1 + square * (-1 / 3 + square * (1 / 10 - square / 42)))
    return ops.where(ops.less(sign * x, 0.25), small, sign * (1 - series * ops.exp(-x * x)))


def _tan(x: Any) -> Any:
    """Subtract the nearest multiple of a right angle in three exact steps first. TFLite's cosine is coarse near 0."""
    turns = ops.stop_gradient(ops.round(x * (2 / math.pi)))
    rest = x - turns * 1.5703125 - turns * 4.837512969970703e-4 - turns * 7.549789948768648e-8
    is_even = ops.equal(ops.mod(turns, 2.0), 0.0)
    sine, cosine = ops.sin(rest), ops.cos(rest)
    return ops.where(is_even, sine, -cosine) / ops.where(is_even, cosine, sine)


def _atan2(x: Any, other: Any) -> Any:
    """TFLite's op does not broadcast. Multiplying by ones keeps the sign of a zero."""
    return ops.arctan2(x * ops.ones_like(other), other * ops.ones_like(x))


def _hypot(x: Any, other: Any) -> Any:
    """Scale both first, so that no square overflows. At 0 the gradient is 0, as torch's for a complex number is."""
    scale = ops.stop_gradient(ops.maximum(ops.abs(x), ops.abs(other)))
    is_zero = ops.equal(scale, 0.0)
    divisor = ops.where(is_zero, 1.0, scale)
    return scale * ops.sqrt(ops.where(is_zero, 1.0, ops.square(x / divisor) + ops.square(other / divisor)))


def log_add_exp(x: Any, other: Any) -> Any:
    """Return log(exp(x) + exp(other)) without overflow."""
    gap = ops.where(ops.equal(x, other), 0.0, ops.abs(x - other))  # two infinities would give NaN
    return ops.maximum(x, other) + ops.log1p(ops.exp(-gap))


def _cosh(x: Any) -> Any:
    """Halve inside the exponential, which would otherwise overflow before the result does."""
    root = ops.exp(ops.abs(x) / 2) * math.sqrt(0.5)
    return ops.square(root) + ops.square(0.5 / root)


def _copy_sign(x: Any, other: Any) -> Any:
    """Only its reciprocal shows the sign of a zero."""
    return ops.where(ops.less(other + 1 / other, 0.0), -ops.abs(x), ops.abs(x))


def _asinh(x: Any) -> Any:
    sign = ops.where(ops.less(x, 0.0), -1.0, 1.0)
    return sign * ops.log1p(sign * x + x * x / (1 + ops.sqrt(1 + x * x)))


for _name in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "log1p", "expm1"):
    unary(getattr(ops, _name), _name)
unary(erf, "erf")
unary(lambda x: 1 / x, "reciprocal")
unary(_tan, "tan")
unary(lambda x: ops.arctan2(x, ops.ones_like(x)), "atan")
unary(lambda x: ops.arctan2(x, ops.sqrt((1 - x) * (1 + x))), "asin")
unary(lambda x: ops.arctan2(ops.sqrt((1 - x) * (1 + x)), x), "acos")
unary(_asinh, "asinh")
unary(lambda x: ops.log(x + ops.sqrt((x - 1) * (x + 1))), "acosh")
unary(lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2, "atanh")
unary(lambda x: 1 - erf(x), "erfc")
unary(lambda x: ops.tanh(x) * _cosh(x), "sinh")
unary(_cosh, "cosh")
unary(lambda x: ops.log(x) / math.log(2), "log2")
unary(lambda x: ops.log(x) / math.log(10), "log10")
unary(lambda x: ops.exp(x * math.log(2)), "exp2")
unary(lambda x: ops.not_equal(x, x), "isnan")
unary(lambda x: ops.equal(ops.abs(x), math.inf), "isinf")
unary(lambda x: ops.less(ops.abs(x), math.inf), "isfinite")
_binary(_atan2, "atan2")
_binary(log_add_exp, "logaddexp")
_binary(_hypot, "hypot")
_binary(_copy_sign, "copysign")


@op("nan_to_num")
def nan_to_num(b: Builder, x: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    if x.kind != "float32":
        return x
    limits = np.finfo(np.float32)
    y = ops.where(ops.not_equal(x.keras, x.keras), np.float32(nan or 0), x.keras)
    y = ops.where(ops.greater(x.keras, limits.max.item()), np.float32(limits.max if posinf is None else posinf), y)
    y = ops.where(ops.less(x.keras, limits.min.item()), np.float32(limits.min if neginf is None else neginf), y)
    return x.with_values(y)
