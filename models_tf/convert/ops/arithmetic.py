"""The Keras forms of elementwise arithmetic, comparisons and logic. They use only ops that TFLite has built in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.broadcasting import widest_kind
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.integers import floor_divide, magnitude, truncated_divide
from models_tf.convert.ops.nans import with_nans_of
from models_tf.convert.tensor import Tensor

_OPERANDS = ("x", "other", "exponent", "min", "max", "value", "condition", "mask")


def unary(function: Callable[..., Any], *names: str) -> None:
    """Register ops that are a function of one float tensor and of the op's other arguments."""

    def convert(b: Builder, x: Tensor, **named: Any) -> Tensor:
        return with_nans_of(b, x.with_values(function(x.cast("float32").keras, **named)), x)

    op(*names)(convert)


def _rounding(function: Callable[..., Any], *names: str) -> None:
    """Register ops that round floats, and leave whole numbers as they are."""
    op(*names)(lambda b, x, **named: x.with_values(function(x.keras, **named)) if x.kind == "float32" else x)


def _binary(function: Callable[..., Any], *names: str, kind: str | None = None) -> None:
    """Register ops that are a function of two operands, computed in `kind` or in the wider of their kinds."""
    op(*names, raw=_OPERANDS)(lambda b, x, other: b.combine(function, x, other, kind=kind))


def _erf(x: Any) -> Any:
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


def _trunc(x: Any) -> Any:
    return ops.where(ops.less(x, 0.0), ops.ceil(x), ops.floor(x))


def log_add_exp(x: Any, other: Any) -> Any:
    """Return log(exp(x) + exp(other)) without overflow."""
    gap = ops.where(ops.equal(x, other), 0.0, ops.abs(x - other))  # two infinities would give NaN
    return ops.maximum(x, other) + ops.log1p(ops.exp(-gap))


def _cosh(x: Any) -> Any:
    """Halve inside the exponential, which would otherwise overflow before the result does."""
    root = ops.exp(ops.abs(x) / 2) * math.sqrt(0.5)
    return ops.square(root) + ops.square(0.5 / root)


def _asinh(x: Any) -> Any:
    sign = ops.where(ops.less(x, 0.0), -1.0, 1.0)
    return sign * ops.log1p(sign * x + x * x / (1 + ops.sqrt(1 + x * x)))


for _name in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "log1p", "expm1"):
    unary(getattr(ops, _name), _name)
unary(_erf, "erf")
_rounding(ops.floor, "floor")
_rounding(ops.ceil, "ceil")
_rounding(_trunc, "trunc", "fix")
unary(lambda x: 1 / x, "reciprocal")
unary(_tan, "tan")
unary(lambda x: ops.arctan2(x, ops.ones_like(x)), "atan")
unary(lambda x: ops.arctan2(x, ops.sqrt((1 - x) * (1 + x))), "asin")
unary(lambda x: ops.arctan2(ops.sqrt((1 - x) * (1 + x)), x), "acos")
unary(_asinh, "asinh")
unary(lambda x: ops.log(x + ops.sqrt((x - 1) * (x + 1))), "acosh")
unary(lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2, "atanh")
unary(lambda x: 1 - _erf(x), "erfc")
unary(lambda x: ops.tanh(x) * _cosh(x), "sinh")
unary(_cosh, "cosh")
unary(lambda x: ops.log(x) / math.log(2), "log2")
unary(lambda x: ops.log(x) / math.log(10), "log10")
unary(lambda x: ops.exp(x * math.log(2)), "exp2")
_rounding(lambda x, decimals=0: ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x), "round")
unary(lambda x: ops.not_equal(x, x), "isnan")
unary(lambda x: ops.equal(ops.abs(x), math.inf), "isinf")
unary(lambda x: ops.less(ops.abs(x), math.inf), "isfinite")
op("abs")(lambda b, x: x.with_values(magnitude(x.keras)))
op("neg")(lambda b, x: _wrapped(b, x.with_values(-x.keras)))
op("square")(lambda b, x: power(b, x, 2))
op("atan2", raw=_OPERANDS)(lambda b, x, other: b.combine(_atan2, b.tensor(x), b.tensor(other), kind="float32"))
_binary(ops.equal, "eq")
_binary(ops.not_equal, "ne")
_binary(ops.less, "lt")
_binary(ops.less_equal, "le")
_binary(ops.greater, "gt")
_binary(ops.greater_equal, "ge")
_binary(ops.logical_and, "logical_and", kind="bool")
_binary(ops.logical_or, "logical_or", kind="bool")
_binary(ops.not_equal, "logical_xor", kind="bool")
_binary(log_add_exp, "logaddexp", kind="float32")
_binary(_hypot, "hypot", kind="float32")
_binary(lambda x, other: ops.where(ops.less(other, 0.0), -ops.abs(x), ops.abs(x)), "copysign", kind="float32")


def _growing(b: Builder, function: Callable[..., Any], *operands: Any) -> Tensor:
    """Return a sum or a product. Whole numbers are computed with all the bits of their type, unless they are sizes."""
    is_wide = b.out.dtype == "int64" and b.out.size is None
    return _wrapped(b, b.combine(function, *operands, kind="int64" if is_wide else None))


def _wrapped(b: Builder, x: Tensor) -> Tensor:
    """Return the result, wrapped around if its type has fewer than 32 bits."""
    if b.out.dtype not in ("uint8", "int8", "int16"):
        return x
    limits = np.iinfo(b.out.dtype)
    span = int(limits.max) - int(limits.min) + 1
    rest = ops.mod(x.cast("int32").keras - int(limits.min), span)
    return x.with_values(ops.where(ops.less(rest, 0), rest + span, rest) + int(limits.min))


@op("mul", "multiply", raw=_OPERANDS)
def multiply(b: Builder, x: Any, other: Any) -> Tensor:
    return _growing(b, ops.multiply, x, other)


@op("add", raw=_OPERANDS)
def add(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return _growing(b, ops.add, x, other if alpha == 1 else multiply(b, other, alpha))


@op("sub", raw=_OPERANDS)
def sub(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return _growing(b, ops.subtract, x, other if alpha == 1 else multiply(b, other, alpha))


@op("sign", "sgn")
def sign(b: Builder, x: Tensor) -> Tensor:
    """Return -1, 0 or 1. torch gives 0 for NaN."""
    x = x.cast(x.numeric_kind)
    return x.with_values(ops.cast(ops.greater(x.keras, 0), x.kind) - ops.cast(ops.less(x.keras, 0), x.kind))


@op("maximum", raw=_OPERANDS)
def maximum(b: Builder, x: Any, other: Any) -> Tensor:
    return with_nans_of(b, b.combine(ops.maximum, x, other), x, other)


@op("minimum", raw=_OPERANDS)
def minimum(b: Builder, x: Any, other: Any) -> Tensor:
    return with_nans_of(b, b.combine(ops.minimum, x, other), x, other)


@op("nan_to_num")
def nan_to_num(b: Builder, x: Tensor, nan: float | None, posinf: float | None, neginf: float | None) -> Tensor:
    if x.kind != "float32":
        return x
    limits = np.finfo(np.float32)
    y = ops.where(ops.not_equal(x.keras, x.keras), np.float32(nan or 0), x.keras)
    y = ops.where(ops.greater(x.keras, limits.max.item()), np.float32(limits.max if posinf is None else posinf), y)
    y = ops.where(ops.less(x.keras, limits.min.item()), np.float32(limits.min if neginf is None else neginf), y)
    return x.with_values(y)


@op("rsub", raw=_OPERANDS)
def rsub(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return sub(b, other, x, alpha)


@op("div", "true_divide", raw=_OPERANDS)
def div(b: Builder, x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(b, x, other)
    if rounding_mode and b.out.dtype != "float32":
        return truncated_divide(b, x, other)
    quotient = b.combine(ops.divide, x, other, kind="float32")
    return quotient.with_values(_trunc(quotient.keras)) if rounding_mode else quotient


@op("pow", raw=_OPERANDS)
def power(b: Builder, x: Any, exponent: Any = None, other: Any = None) -> Tensor:
    exponent = other if exponent is None else exponent
    if isinstance(exponent, int | float) and exponent == 2:
        return b.combine(ops.square, x) if b.out.dtype == "float32" else multiply(b, x, x)
    if b.out.dtype == "float32":
        return b.combine(ops.power, x, exponent, kind="float32")
    return _whole_power(b, b.tensor(x), b.tensor(exponent))


def _whole_power(b: Builder, base: Tensor, exponent: Tensor) -> Tensor:
    """Square and multiply, for each bit of the exponent. Any larger one overflows, unless the base is 0, 1 or -1."""
    b.refuse(
        ops.logical_or(exponent.keras < 0, exponent.keras > 63),
        "an exponent is not from 0 to 63",
        "no more bits are worked through",
    )
    result = b.tensor(1)
    for bit in range(6):
        is_set = exponent.with_values(ops.greater_equal(ops.mod(exponent.keras, 2 ** (bit + 1)), 2**bit))
        result = where(b, is_set, multiply(b, result, base), result)
        base = multiply(b, base, base)
    return result


@op("clamp", "clip", "clamp_min", "clamp_max", raw=_OPERANDS)
def clamp(b: Builder, x: Any, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        x = maximum(b, x, min)
    if max is not None:
        x = minimum(b, x, max)
    return b.tensor(x)


@op("where", raw=_OPERANDS)
def where(b: Builder, condition: Any, x: Any, other: Any, kind: str | None = None) -> Tensor:
    """Return `x` where the condition holds and else `other`, computed in `kind`: by default the wider of theirs."""
    kind = kind or widest_kind([x, other])
    if kind == "bool":
        kind = "int32"
    operands = b.aligned([condition, x, other], ["bool", kind, kind])
    typed = [np.array(each, kind) if type(each) in (int, float) else each for each in operands.values]
    return operands.result(ops.where(*typed))


@op("masked_fill", raw=_OPERANDS)
def masked_fill(b: Builder, x: Any, mask: Any, value: Any) -> Tensor:
    return where(b, mask, value, x, kind="float32" if b.out.dtype == "float32" else "int64")


@op("logical_not", "bitwise_not")
def negation(b: Builder, x: Tensor) -> Tensor:
    if b.out.dtype == "bool":
        return x.with_values(ops.logical_not(x.cast("bool").keras))
    return x.with_values(-1 - x.keras)  # two's complement


@op("cast")
def cast(b: Builder, x: Tensor) -> Tensor:
    """Return `x`, which the builder then casts to the node's type. Only the small types need more than that."""
    if b.out.dtype == "bool" and x.kind != "bool":
        return x.with_values(ops.not_equal(x.keras, 0))
    return _wrapped(b, x)


@op("detach")
def detach(b: Builder, x: Tensor) -> Tensor:
    return x.with_values(ops.stop_gradient(x.keras))
