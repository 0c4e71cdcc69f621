"""The Keras forms of elementwise arithmetic, comparisons and logic. They use only ops that TFLite has built in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.tensor import Tensor, Unsupported, kind_of

_OPERANDS = ("x", "other", "exponent", "min", "max", "value", "condition", "mask")


def unary(function: Callable[..., Any], *names: str) -> None:
    """Register ops that are a function of one float tensor and of the op's other arguments."""
    op(*names)(lambda b, x, **named: x.with_values(function(x.cast("float32").keras, **named)))


def _binary(function: Callable[..., Any], *names: str, kind: str | None = None) -> None:
    """Register ops that are a function of two operands, computed in `kind` or in the wider of their kinds."""
    op(*names, raw=_OPERANDS)(lambda b, x, other: b.combine(function, x, other, kind=kind))


def _erf(x: Any) -> Any:
    """Return the error function within 1.5e-7, by Abramowitz and Stegun's formula 7.1.26."""
    sign = ops.where(ops.less(x, 0.0), -1.0, 1.0)
    t = 1 / (1 + 0.3275911 * sign * x)
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return sign * (1 - series * ops.exp(-x * x))


def _floor_divide(x: Any, other: Any) -> Any:
    are_whole = all(kind_of(getattr(each, "dtype", type(each))) == "int32" for each in (x, other))
    return ops.floor_divide(x, other) if are_whole else ops.floor(ops.divide(x, other))


def _trunc(x: Any) -> Any:
    return ops.where(ops.less(x, 0.0), ops.ceil(x), ops.floor(x))


def log_add_exp(x: Any, other: Any) -> Any:
    """Return log(exp(x) + exp(other)) without overflow."""
    gap = ops.where(ops.equal(x, other), 0.0, ops.abs(x - other))  # two infinities would give NaN
    return ops.maximum(x, other) + ops.log1p(ops.exp(-gap))


def _asinh(x: Any) -> Any:
    sign = ops.where(ops.less(x, 0.0), -1.0, 1.0)
    return sign * ops.log1p(sign * x + x * x / (1 + ops.sqrt(1 + x * x)))


for _name in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "floor", "ceil", "log1p", "expm1"):
    unary(getattr(ops, _name), _name)
unary(_erf, "erf")
unary(_trunc, "trunc", "fix")
unary(lambda x: 1 / x, "reciprocal")
unary(lambda x: ops.sin(x) / ops.cos(x), "tan")
unary(lambda x: ops.arctan2(x, ops.ones_like(x)), "atan")
unary(lambda x: ops.arctan2(x, ops.sqrt((1 - x) * (1 + x))), "asin")
unary(lambda x: ops.arctan2(ops.sqrt((1 - x) * (1 + x)), x), "acos")
unary(_asinh, "asinh")
unary(lambda x: ops.log(x + ops.sqrt((x - 1) * (x + 1))), "acosh")
unary(lambda x: (ops.log1p(x) - ops.log1p(-x)) / 2, "atanh")
unary(lambda x: 1 - _erf(x), "erfc")
unary(lambda x: (ops.exp(x) - ops.exp(-x)) / 2, "sinh")
unary(lambda x: (ops.exp(x) + ops.exp(-x)) / 2, "cosh")
unary(lambda x: ops.log(x) / math.log(2), "log2")
unary(lambda x: ops.log(x) / math.log(10), "log10")
unary(lambda x: ops.exp(x * math.log(2)), "exp2")
unary(lambda x, decimals=0: ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x), "round")
unary(lambda x: ops.not_equal(x, x), "isnan")
unary(lambda x: ops.equal(ops.abs(x), math.inf), "isinf")
unary(lambda x: ops.less(ops.abs(x), math.inf), "isfinite")
for _name, _function in {"abs": ops.abs, "neg": ops.negative, "sign": ops.sign, "square": ops.square}.items():
    op(_name)(lambda b, x, function=_function: x.with_values(function(x.keras)))
_binary(ops.multiply, "mul", "multiply")
_binary(ops.maximum, "maximum")
_binary(ops.minimum, "minimum")
_binary(_floor_divide, "floor_divide")
_binary(lambda x, other: x - other * _floor_divide(x, other), "remainder")
_binary(ops.arctan2, "atan2", kind="float32")
_binary(lambda x, other: x - other * _trunc(ops.divide(x, other)), "fmod", kind="float32")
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
_binary(lambda x, other: ops.sqrt(x * x + other * other), "hypot", kind="float32")
_binary(lambda x, other: ops.where(ops.less(other, 0.0), -ops.abs(x), ops.abs(x)), "copysign", kind="float32")


@op("bitwise_and", "bitwise_or", "bitwise_xor", raw=_OPERANDS)
def bitwise(b: Builder, x: Any, other: Any) -> Tensor:
    if b.out.dtype != "bool":
        raise Unsupported("on whole numbers; use // and %")
    function = {"bitwise_and": ops.logical_and, "bitwise_or": ops.logical_or, "bitwise_xor": ops.not_equal}[b.node.op]
    return b.combine(function, x, other, kind="bool")


@op("add", raw=_OPERANDS)
def add(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return b.combine(ops.add, x, other if alpha == 1 else b.combine(ops.multiply, other, alpha))


@op("sub", raw=_OPERANDS)
def sub(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return b.combine(ops.subtract, x, other if alpha == 1 else b.combine(ops.multiply, other, alpha))


@op("rsub", raw=_OPERANDS)
def rsub(b: Builder, x: Any, other: Any, alpha: float = 1) -> Tensor:
    return sub(b, other, x, alpha)


@op("div", "true_divide", raw=_OPERANDS)
def div(b: Builder, x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return b.combine(_floor_divide, x, other)
    quotient = b.combine(ops.divide, x, other, kind="float32")
    return quotient.with_values(_trunc(quotient.keras)) if rounding_mode else quotient


@op("pow", raw=_OPERANDS)
def power(b: Builder, x: Any, exponent: Any = None, other: Any = None) -> Tensor:
    exponent = other if exponent is None else exponent
    if isinstance(exponent, int | float) and exponent == 2:
        return b.combine(ops.square, x)
    return b.combine(ops.power, x, exponent, kind=kind_of(b.out.dtype))


@op("clamp", "clip", "clamp_min", "clamp_max", raw=_OPERANDS)
def clamp(b: Builder, x: Any, min: Any = None, max: Any = None) -> Tensor:
    if min is not None:
        x = b.combine(ops.maximum, x, min)
    if max is not None:
        x = b.combine(ops.minimum, x, max)
    return b.tensor(x)


@op("where", raw=_OPERANDS)
def where(b: Builder, condition: Any, x: Any, other: Any, kind: str | None = None) -> Tensor:
    """Return `x` where the condition holds and else `other`, computed in `kind`: by default that of the node."""
    kind = kind or kind_of(b.out.dtype)
    if kind == "bool":
        kind = "int32"
    operands = b.aligned([condition, x, other], ["bool", kind, kind])
    typed = [np.array(each, kind) if type(each) in (int, float) else each for each in operands.values]
    return operands.result(ops.where(*typed))


@op("masked_fill", raw=_OPERANDS)
def masked_fill(b: Builder, x: Any, mask: Any, value: Any) -> Tensor:
    return where(b, mask, value, x)


@op("logical_not", "bitwise_not")
def negation(b: Builder, x: Tensor) -> Tensor:
    if b.out.dtype == "bool":
        return x.with_values(ops.logical_not(x.cast("bool").keras))
    return x.with_values(-1 - x.keras)  # two's complement


@op("cast")
def cast(b: Builder, x: Tensor) -> Tensor:
    """Return `x`, which the builder then casts to the node's type. Only truth values need more than that."""
    return x.with_values(ops.not_equal(x.keras, 0)) if b.out.dtype == "bool" and x.kind != "bool" else x


@op("detach")
def detach(b: Builder, x: Tensor) -> Tensor:
    return x.with_values(ops.stop_gradient(x.keras))
