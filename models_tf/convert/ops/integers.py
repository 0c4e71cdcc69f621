"""The Keras forms of division, remainders and bit operations. On whole numbers they are exact, up to 64 bits."""

from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.broadcasting import widest_kind
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.tensor import Tensor

_OPERANDS = ("x", "other")
_POWERS_OF_TWO = (np.uint64(1) << np.arange(64, dtype=np.uint64)).astype(np.int64)  # the last is the sign's, -2**63
# A division in float32 gets 22 more bits of the quotient right.
_DIVISION_STEPS = 3
_LOGICAL = {"bitwise_and": ops.logical_and, "bitwise_or": ops.logical_or, "bitwise_xor": ops.not_equal}


def magnitude(x: Any) -> Any:
    """Return the absolute value. TFLite's op for it does not take int64."""
    return ops.maximum(x, -x) if x.dtype == "int64" else ops.abs(x)


def _remainder(x: Any, other: Any) -> Any:
    """Return the remainder with the sign of the divisor, whichever sign the runtime gives it."""
    rest = ops.mod(x, other)
    has_wrong_sign = ops.logical_and(ops.not_equal(rest, 0), ops.not_equal(ops.less(rest, 0), ops.less(other, 0)))
    return ops.where(has_wrong_sign, rest + other, rest)


def _truncated_remainder(x: Any, other: Any) -> Any:
    rest = ops.mod(magnitude(x), magnitude(other))
    return ops.where(ops.less(x, 0), -rest, rest)


def _quotient(multiple: Any, other: Any) -> Any:
    """Divide a multiple of `other` by it. TFLite cannot divide int64, so the quotient is refined from estimates."""
    if multiple.dtype == "float32":
        return ops.round(multiple / other)
    if multiple.dtype == "int32":
        return ops.floor_divide(multiple, other)
    quotient = 0
    for _ in range(_DIVISION_STEPS):
        estimate = ops.cast(ops.round(ops.cast(multiple, "float32") / ops.cast(other, "float32")), "int64")
        quotient, multiple = quotient + estimate, multiple - estimate * other
    return quotient


def _divided(b: Builder, function: Any, x: Any, other: Any) -> Tensor:
    """Return a function of two operands that are both tensors."""
    return b.combine(function, b.tensor(x), b.tensor(other), kind=widest_kind([x, other]))


@op("remainder", raw=_OPERANDS)
def remainder(b: Builder, x: Any, other: Any) -> Tensor:
    return _divided(b, _remainder, x, other)


@op("fmod", raw=_OPERANDS)
def fmod(b: Builder, x: Any, other: Any) -> Tensor:
    return _divided(b, _truncated_remainder, x, other)


@op("floor_divide", raw=_OPERANDS)
def floor_divide(b: Builder, x: Any, other: Any) -> Tensor:
    if b.out.size is not None and widest_kind([x, other]) == "int32":  # sizes need no more than this
        return b.combine(ops.floor_divide, x, other)
    return _divided(b, lambda x, other: _quotient(x - _remainder(x, other), other), x, other)


def truncated_divide(b: Builder, x: Any, other: Any) -> Tensor:
    """Divide whole numbers, rounding towards 0."""
    return _divided(b, lambda x, other: _quotient(x - _truncated_remainder(x, other), other), x, other)


def _power_of_two(b: Builder, exponent: Any) -> Any:
    if isinstance(exponent, int):
        return _POWERS_OF_TWO[min(exponent, 63)]
    return b.combine(lambda exponent: ops.take(_POWERS_OF_TWO, ops.minimum(exponent, 63), 0), exponent)


@op("bitwise_left_shift", raw=_OPERANDS)
def left_shift(b: Builder, x: Any, other: Any) -> Tensor:
    return b.combine(ops.multiply, x, _power_of_two(b, other), kind="int64")


@op("bitwise_right_shift", raw=_OPERANDS)
def right_shift(b: Builder, x: Any, other: Any) -> Tensor:
    return floor_divide(b, x, _power_of_two(b, other))


@op(*_LOGICAL, raw=_OPERANDS)
def bitwise(b: Builder, x: Any, other: Any) -> Tensor:
    """Combine truth values, or each bit of whole numbers. TFLite has no op for the latter."""
    function = _LOGICAL[b.node.op]
    if b.out.dtype == "bool":
        return b.combine(function, x, other, kind="bool")

    def bits(x: Any) -> Any:  # the product moves each bit into the sign's place
        return ops.less(ops.expand_dims(x, -1) * _POWERS_OF_TWO[::-1], 0)

    def by_bit(x: Any, other: Any) -> Any:
        return ops.sum(ops.cast(function(bits(x), bits(other)), "int64") * _POWERS_OF_TWO, -1)

    return b.combine(by_bit, b.tensor(x), b.tensor(other), kind="int64")
