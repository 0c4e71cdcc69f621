"""The Keras forms of elementwise arithmetic, comparisons and logic. They use only ops that TFLite has built in."""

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


def _rounding(function: Callable[..., Any], *names: str) -> None:
    """Register ops that round floats, and leave whole numbers as they are."""
    op(*names)(lambda b, x, **named: x.with_values(function(x.keras, **named)) if x.kind == "float32" else x)


def _binary(function: Callable[..., Any], *names: str, kind: str | None = None) -> None:
    """Register ops that are a function of two operands, computed in `kind` or in the wider of their kinds."""
    op(*names, raw=_OPERANDS)(lambda b, x, other: b.combine(function, x, other, kind=kind))


def _trunc(x: Any) -> Any:
    return ops.where(ops.less(x, 0.0), ops.ceil(x), ops.floor(x))


_rounding(ops.floor, "floor")
_rounding(ops.ceil, "ceil")
_rounding(_trunc, "trunc", "fix")
_rounding(lambda x, decimals=0: ops.round(x * 10.0**decimals) / 10.0**decimals if decimals else ops.round(x), "round")
op("abs")(lambda b, x: x.with_values(magnitude(x.keras)))
op("neg")(lambda b, x: _wrapped(b, x.with_values(-x.keras)))
_binary(ops.equal, "eq")
_binary(ops.not_equal, "ne")
_binary(ops.less, "lt")
_binary(ops.less_equal, "le")
_binary(ops.greater, "gt")
_binary(ops.greater_equal, "ge")
_binary(ops.logical_and, "logical_and", kind="bool")
_binary(ops.logical_or, "logical_or", kind="bool")
_binary(ops.not_equal, "logical_xor", kind="bool")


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


@op("square")
def square(b: Builder, x: Tensor) -> Tensor:
    return power(b, x, 2)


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
        f"no more bits are worked through, at {b.node.source}",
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
