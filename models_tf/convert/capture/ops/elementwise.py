"""The translations of arithmetic, comparisons, activations and other ops that work on each element alone."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value, graph_dtype
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.sizes import broadcast

_UNARY = {
    **{name: name.lower() for name in ("Abs", "Neg", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Square")},
    **{name: name.lower() for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh")},
    **{name: name.lower() for name in ("Asinh", "Acosh", "Atanh", "Erf", "Erfc", "Floor", "Ceil", "Round", "Sign")},
    **{name: name.lower() for name in ("Sigmoid", "Relu", "Relu6", "Elu", "Selu", "Softplus", "Reciprocal")},
    **{"Inv": "reciprocal", "Rint": "round", "LogicalNot": "logical_not", "Invert": "bitwise_not", "Conj": "conj"},
    **{"StopGradient": "detach", "PreventGradient": "detach"},
}
# These give another type than they take.
_CONVERTING = {
    **{"IsNan": "isnan", "IsInf": "isinf", "IsFinite": "isfinite"},
    **{"ComplexAbs": "abs", "Real": "real", "Imag": "imag", "Angle": "angle"},
}
_BINARY = {
    **{"Sub": "sub", "Mul": "mul", "RealDiv": "div", "FloorDiv": "floor_divide", "FloorMod": "remainder"},
    **{"Mod": "fmod", "TruncateMod": "fmod", "Maximum": "maximum", "Minimum": "minimum", "Atan2": "atan2"},
    **{"Equal": "eq", "NotEqual": "ne", "Less": "lt", "LessEqual": "le", "Greater": "gt", "GreaterEqual": "ge"},
    **{"LogicalAnd": "logical_and", "LogicalOr": "logical_or", "BitwiseAnd": "bitwise_and"},
    **{"BitwiseOr": "bitwise_or", "BitwiseXor": "bitwise_xor"},
    **{"LeftShift": "bitwise_left_shift", "RightShift": "bitwise_right_shift"},
}
# By op: the number that leaves the other operand as it is.
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "logical_and": True, "logical_or": False}
_ACTIVATIONS = {"silu": "silu", "hard_sigmoid": "hardsigmoid", "hard_silu": "hardswish", "log_sigmoid": "log_sigmoid"}


def _is_filled_with(x: Operand, number: Any) -> bool:
    return x.filling == number if isinstance(x, Value) else x.dtype != object and bool((x == number).all())


def arithmetic(e: Emitter, name: str, x: Operand, other: Operand, dtype: str) -> Operand:
    """Return a binary op, or one operand alone if the other changes nothing."""
    if name in ("logical_and", "logical_or") and x is other:  # as when two layers' masks are merged
        return x
    if name in _NEUTRAL:
        pairs = [(x, other)] if name in ("sub", "div") else [(x, other), (other, x)]
        for kept, neutral in pairs:
            if _is_filled_with(neutral, _NEUTRAL[name]) and isinstance(kept, Value):
                return aten.expand(e, kept, broadcast(kept.shape, neutral.shape))
    return aten.elementwise(e, name, dtype, x=x, other=other)


def _out_dtype(op: tf.Operation) -> str:
    return graph_dtype(op.outputs[0].dtype)


@translates(*_UNARY)
def unary(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return e.like(_UNARY[op.type], x)


@translates(*_CONVERTING)
def converting(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return e.emit(_CONVERTING[op.type], x.shape, _out_dtype(op), x=x)


@translates(*_BINARY)
def binary(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    return arithmetic(e, _BINARY[op.type], x, other, _out_dtype(op))


@translates("Add", "AddV2", "BiasAdd")
def add(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    if op.type == "BiasAdd" and op.get_attr("data_format") == b"NCHW":
        other = aten.reshape(e, other, (*other.shape, *[1] * (x.ndim - 2)))
    for result, bias in ((x, other), (other, x)):
        if isinstance(result, Value) and isinstance(bias, Value) and result.add_bias and e.is_weight(bias):
            with_bias = result.add_bias(bias)
            if with_bias:
                return with_bias
    return arithmetic(e, "add", x, other, _out_dtype(op))


@translates("AddN")
def add_all(e: Emitter, op: tf.Operation, terms: list[Operand]) -> Operand:
    return functools.reduce(functools.partial(aten.binary, e, "add"), terms)


@translates("Div", "TruncateDiv")
def divide(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    if op.type == "Div" and op.outputs[0].dtype.is_floating:
        return aten.binary(e, "div", x, other)
    shape = broadcast(x.shape, other.shape)
    return e.emit("div", shape, _out_dtype(op), x=x, other=other, rounding_mode="trunc")


@translates("DivNoNan")
def divide_or_zero(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    is_zero = aten.binary(e, "eq", e.tensor(other), 0.0)
    divisor = aten.where(e, is_zero, 1.0, other, "float32")  # or the gradient would be NaN
    return aten.where(e, is_zero, 0.0, aten.binary(e, "div", x, divisor), "float32")


@translates("MulNoNan")
def multiply_or_zero(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    return aten.where(e, aten.binary(e, "eq", e.tensor(other), 0.0), 0.0, aten.binary(e, "mul", x, other), "float32")


@translates("Xlogy")
def times_log(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    is_zero = aten.binary(e, "eq", e.tensor(x), 0.0)
    return aten.binary(e, "mul", x, e.like("log", aten.where(e, is_zero, 1.0, other, "float32")))


@translates("Pow")
def power(e: Emitter, op: tf.Operation, x: Operand, exponent: Operand) -> Operand:
    return aten.elementwise(e, "pow", _out_dtype(op), x=x, exponent=exponent)


@translates("SquaredDifference")
def squared_difference(e: Emitter, op: tf.Operation, x: Operand, other: Operand) -> Operand:
    return e.like("square", arithmetic(e, "sub", x, other, _out_dtype(op)))


@translates("Select", "SelectV2")
def select(e: Emitter, op: tf.Operation, condition: Operand, x: Operand, other: Operand) -> Operand:
    if op.type == "Select":  # its condition may be for whole rows
        condition = aten.reshape(e, condition, (*condition.shape, *[1] * (x.ndim - condition.ndim)))
    for truth, chosen in ((True, x), (False, other)):
        if _is_filled_with(condition, truth):
            return aten.expand(e, chosen, broadcast(condition.shape, x.shape, other.shape))
    return aten.where(e, condition, x, other, _out_dtype(op))


@translates("ClipByValue")
def clip(e: Emitter, op: tf.Operation, x: Operand, least: Operand, most: Operand) -> Operand:
    return aten.binary(e, "maximum", aten.binary(e, "minimum", x, most), least)


@translates("Cast")
def cast(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return aten.cast(e, x, _out_dtype(op))


@translates("Complex")
def complex_(e: Emitter, op: tf.Operation, real: Operand, imaginary: Operand) -> Operand:
    return e.emit("complex", broadcast(real.shape, imaginary.shape), "complex64", real=real, imag=imaginary)


@translates("LeakyRelu")
def leaky_relu(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return e.like("leaky_relu", x, negative_slope=aten.shortest_number(op.get_attr("alpha")))


@translates("Softsign")
def softsign(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    return aten.binary(e, "div", x, aten.binary(e, "add", e.like("abs", x), 1.0))


@translates("Bucketize")
def bucketize(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    boundaries = np.array(op.get_attr("boundaries"), np.float32)
    return e.emit("bucketize", x.shape, "int32", x=x, boundaries=boundaries, out_int32=True, right=True)


@translates("gelu")
def gelu(e: Emitter, x: Operand, approximate: bool) -> Operand:
    return e.like("gelu", aten.cast(e, x, "float32"), approximate="tanh" if approximate else "none")


for _function, _op in _ACTIVATIONS.items():
    translates(_function)(lambda e, x, op=_op: e.like(op, aten.cast(e, x, "float32")))
