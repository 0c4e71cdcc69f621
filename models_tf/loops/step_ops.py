"""The TensorFlow ops that a recorded step may use."""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf

from harness.loops import functions
from harness.loops.builder import Value
from harness.loops.recorder import Operand
from harness.loops.step import FUNCTIONS, NotCovered

if TYPE_CHECKING:
    from models_tf.loops.step_reader import StepReader

Rule = Callable[..., Operand]
"""Takes the reader, the op and then its inputs."""
_FIRST = slice(0, 1)
MOVES = {
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze", "Transpose", "StridedSlice", "Slice", "SplitV"), _FIRST),
    **dict.fromkeys(("Unpack", "Tile", "BroadcastTo", "ReverseV2", "GatherV2", "Roll"), _FIRST),
    **{"Split": slice(1, 2), "ConcatV2": slice(0, -1), "Pack": slice(None)},
}
"""By op that only moves values about: the inputs that hold those."""
NEAREST_ROW = "nearest_row"
"""The name of a `tf.function` that is recorded as the op `nearest`."""

_ELEMENTWISE: dict[str, Callable[..., Value]] = {
    **{name.capitalize(): operator.methodcaller("apply", name) for name in FUNCTIONS},
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), operator.add),
    **dict.fromkeys(("Identity", "EnsureShape"), lambda x: x),
    "AddN": lambda first, *others: sum(others, first),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "RealDiv": operator.truediv,
    "Neg": operator.neg,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "Rsqrt": lambda x: 1 / x.apply("sqrt"),
    "Reciprocal": lambda x: 1 / x,
    "Abs": functions.absolute,
    "Sign": functions.sign,
    "Maximum": lambda a, b: functions.clamp(a, b, None),
    "Minimum": lambda a, b: functions.clamp(a, None, b),
    "Relu": functions.relu,
    "Relu6": lambda x: functions.hardtanh(x, 0, 6),
    "Elu": functions.elu,
    "Selu": functions.selu,
    "Softplus": functions.softplus,
    "Softsign": functions.softsign,
    "Erfc": lambda x: 1 - x.apply("erf"),
    "StopGradient": lambda x: x.apply("stop_gradient"),
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Equal": functions.equal,
    "NotEqual": lambda a, b: 1 - functions.equal(a, b),
    "LogicalAnd": operator.mul,
    "LogicalOr": lambda a, b: a.where(1, b),
    "LogicalNot": lambda x: 1 - x,
    "SelectV2": Value.where,
}
_REDUCTIONS: dict[str, Callable[[Value], Value]] = {
    "Sum": lambda x: x.reduced("sum"),
    "Mean": functions.mean,
    "Max": functions.largest,
    "Min": lambda x: -functions.largest(-x),
}


def _elementwise(r: "StepReader", function: Callable[..., Value], *inputs: tf.Tensor) -> Operand:
    return r.recorder.elementwise(function, *map(r.operand, inputs))


def plain(r: "StepReader", op: tf.Operation, *inputs: tf.Tensor) -> Operand:
    if op.type == "BiasAdd" and op.get_attr("data_format") != b"NHWC":
        raise NotCovered("with the channels first")
    return _elementwise(r, _ELEMENTWISE[op.type], *inputs)


def cast(r: "StepReader", op: tf.Operation, x: tf.Tensor) -> Operand:
    return _elementwise(r, (lambda value: value.where(1, 0)) if op.outputs[0].dtype.is_bool else lambda value: value, x)


def leaky_relu(r: "StepReader", op: tf.Operation, x: tf.Tensor) -> Operand:
    return _elementwise(r, lambda value: functions.leaky_relu(value, op.get_attr("alpha")), x)


def power(r: "StepReader", op: tf.Operation, x: tf.Tensor, exponent: tf.Tensor) -> Operand:
    if exponent.shape.rank != 0:
        raise NotCovered("with several exponents")
    return _elementwise(r, lambda value: functions.power(value, float(r.setting(exponent))), x)


def product(r: "StepReader", op: tf.Operation, x: tf.Tensor, matrix: tf.Tensor) -> Operand:
    flags = ("transpose_a", "transpose_b") if op.type == "MatMul" else ("adj_x", "adj_y")
    if op.get_attr(flags[0]):
        raise NotCovered("of a transposed operand")
    r.product_dtype = x.dtype
    return r.recorder.dense(r.operand(x), r.operand(matrix), transposed=not op.get_attr(flags[1]))


def reduction(r: "StepReader", op: tf.Operation, x: tf.Tensor, axes: tf.Tensor) -> Operand:
    return r.recorder.along(
        _REDUCTIONS[op.type], r.operand(x), r.setting(axes).ravel().tolist(), op.get_attr("keep_dims")
    )


def softmax(r: "StepReader", op: tf.Operation, x: tf.Tensor) -> Operand:
    return r.recorder.along(functions.softmax if op.type == "Softmax" else functions.log_softmax, r.operand(x), [-1])


def call(r: "StepReader", op: tf.Operation, *inputs: tf.Tensor) -> Operand:
    if not op.get_attr("f").name.startswith(f"__inference_{NEAREST_ROW}_"):
        raise NotCovered("calls a tf.function")
    return r.recorder.nearest(*map(r.operand, inputs))


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, plain),
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), product),
    **dict.fromkeys(_REDUCTIONS, reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax"), softmax),
    **{"Cast": cast, "LeakyRelu": leaky_relu, "Pow": power, "PartitionedCall": call},
}
