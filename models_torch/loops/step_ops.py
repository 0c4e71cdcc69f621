"""The torch ops that a recorded step may use, by the name that `step_tracer` gives them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from harness.loops import functions
from harness.loops.builder import Value
from harness.loops.recorder import Operand
from harness.loops.step import FUNCTIONS, NotCovered

if TYPE_CHECKING:
    from models_torch.loops.step_tracer import StepTracer

Rule = Callable[..., Operand]
"""Takes the tracer and then the op's own arguments."""
RULES: dict[str, Rule] = {}
JOINS = ("cat", "concat", "concatenate", "stack")
MOVES = {
    *JOINS,
    *("getitem", "select", "slice", "narrow", "chunk", "split", "unbind"),
    *("split_with_sizes", "tensor_split", "unsafe_chunk", "unsafe_split", "view", "reshape", "flatten", "unflatten"),
    *(
        "squeeze",
        "unsqueeze",
        "permute",
        "transpose",
        "t",
        "T",
        "numpy_T",
        "mT",
        "movedim",
        "expand",
        "repeat",
        "flip",
        "roll",
    ),
}
"""These only move values about."""
DRAWS = ("dropout", "rand", "randn", "rand_like", "randn_like")


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _elementwise(t: "StepTracer", function: Callable[..., Value], *operands: Any) -> Operand:
    return t.recorder.elementwise(function, *map(t.operand, operands))


def _activation(function: Callable[..., Value]) -> Rule:
    """Return the rule of a function of one tensor, whose further arguments are plain settings."""

    def apply(t: "StepTracer", input: Tensor, *settings: Any, **named: Any) -> Operand:
        named.pop("inplace", None)
        if any(isinstance(each, Tensor) for each in (*settings, *named.values())):
            raise NotCovered("with a tensor as its setting")
        return _elementwise(t, lambda x: function(x, *settings, **named), input)

    return apply


def _binary(function: Callable[[Value, Value], Value], is_arithmetic: bool = True) -> Rule:
    def apply(t: "StepTracer", input: Tensor, other: Any) -> Operand:
        is_float = any(isinstance(x, float) or (torch.is_tensor(x) and x.is_floating_point()) for x in (input, other))
        if is_arithmetic and not is_float:
            raise NotCovered("on whole numbers")
        return _elementwise(t, function, input, other)

    return apply


def _elu(x: Value, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Value:
    if input_scale != 1:
        raise NotCovered("with an input scale")
    return scale * functions.elu(x, alpha)


def _larger(a: Value, b: Value) -> Value:
    """Return the larger. Equal operands share the gradient, and a NaN in either stays."""
    return (a < b).where(b, (b < a).where(a, (a + b) * 0.5))


_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    **{name: operator.methodcaller("apply", name) for name in FUNCTIONS},
    "relu": functions.relu,
    "relu6": lambda x: functions.hardtanh(x, 0, 6),
    "leaky_relu": lambda x, negative_slope=0.01: functions.leaky_relu(x, negative_slope),
    "hardtanh": lambda x, min_val=-1.0, max_val=1.0: functions.hardtanh(x, min_val, max_val),
    "hardsigmoid": functions.hardsigmoid,
    "hardswish": lambda x: x * functions.hardsigmoid(x),
    "elu": _elu,
    "celu": lambda x, alpha=1.0: alpha * functions.elu(x * (1 / alpha)),
    "selu": functions.selu,
    "silu": functions.silu,
    "gelu": lambda x, approximate="none": functions.gelu(x, approximate == "tanh"),
    "mish": lambda x: x * functions.softplus(x).apply("tanh"),
    "softplus": functions.softplus,
    "softsign": functions.softsign,
    "log_sigmoid": lambda x: -functions.softplus(-x),
    "tanhshrink": lambda x: x - x.apply("tanh"),
    "softshrink": lambda x, lambd=0.5: x - functions.clamp(x, -lambd, lambd),
    "threshold": lambda x, threshold, value: (x <= threshold).where(value, x),
    "abs": functions.absolute,
    "sign": functions.sign,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "reciprocal": lambda x: 1 / x,
    "detach": lambda x: x.apply("stop_gradient"),
    "logical_not": lambda x: x.where(0, 1),
    "neg": operator.neg,
    "negative": operator.neg,
    **{name: lambda x, memory_format=None: x for name in ("clone", "contiguous", "float", "double")},
}
_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    **dict.fromkeys(("mul", "rmul", "multiply"), operator.mul),
    **dict.fromkeys(("div", "truediv", "divide", "true_divide"), operator.truediv),
    **dict.fromkeys(("rdiv", "rtruediv"), lambda a, b: b / a),
    "maximum": _larger,
    "minimum": lambda a, b: -_larger(-a, -b),
}
_CONDITIONS: dict[str, Callable[[Value, Value], Value]] = {
    **{"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": functions.equal},
    "ne": lambda a, b: 1 - functions.equal(a, b),
    **dict.fromkeys(("logical_and", "and", "bitwise_and"), lambda a, b: a.where(b.where(1, 0), 0)),
    **dict.fromkeys(("logical_or", "or", "bitwise_or"), lambda a, b: a.where(1, b.where(1, 0))),
}
RULES |= {name: _activation(function) for name, function in _ACTIVATIONS.items()}
RULES |= {name: _binary(function) for name, function in _ARITHMETIC.items()}
RULES |= {name: _binary(function, is_arithmetic=False) for name, function in _CONDITIONS.items()}


@rule("max")
def largest(t: "StepTracer", input: Tensor, other: Any) -> Operand:
    return RULES["maximum"](t, input, _only_tensor(other))


@rule("min")
def smallest(t: "StepTracer", input: Tensor, other: Any) -> Operand:
    return RULES["minimum"](t, input, _only_tensor(other))


def _only_tensor(other: Any) -> Tensor:
    if not isinstance(other, Tensor):
        raise NotCovered("along an axis")
    return other


@rule("invert", "bitwise_not")
def invert(t: "StepTracer", input: Tensor) -> Operand:
    return RULES["logical_not"](t, input)


@rule("add", "radd")
def add(t: "StepTracer", input: Tensor, other: Any, alpha: float = 1) -> Operand:
    return _binary(lambda a, b: a + b * alpha)(t, input, other)


@rule("sub", "subtract")
def sub(t: "StepTracer", input: Tensor, other: Any, alpha: float = 1) -> Operand:
    return _binary(lambda a, b: a - b * alpha)(t, input, other)


@rule("rsub")
def rsub(t: "StepTracer", input: Tensor, other: Any, alpha: float = 1) -> Operand:
    return _binary(lambda a, b: b - a * alpha)(t, input, other)


@rule("pow")
def power(t: "StepTracer", input: Any, exponent: Any) -> Operand:
    if not isinstance(input, Tensor) and input > 0:
        return _elementwise(t, lambda x: (x * math.log(input)).apply("exp"), exponent)
    if isinstance(exponent, Tensor):
        raise NotCovered("with a tensor as its exponent")
    return _elementwise(t, lambda x: functions.power(x, exponent), input)


@rule("rpow")
def reflected_power(t: "StepTracer", input: Tensor, base: Any) -> Operand:
    return power(t, base, input)


@rule("lerp")
def lerp(t: "StepTracer", input: Tensor, end: Tensor, weight: Any) -> Operand:
    return _elementwise(t, lambda a, b, share: a + share * (b - a), input, end, weight)


@rule("addcmul")
def addcmul(t: "StepTracer", input: Tensor, tensor1: Tensor, tensor2: Tensor, value: float = 1) -> Operand:
    return _elementwise(t, lambda a, b, c: a + b * c * value, input, tensor1, tensor2)


@rule("prelu")
def prelu(t: "StepTracer", input: Tensor, weight: Tensor) -> Operand:
    if input.dim() != 2:
        raise NotCovered("on other than (batch, features)")
    return _elementwise(t, functions.leaky_relu, input, weight)


@rule("clamp", "clip", "clamp_min")
def clamp(t: "StepTracer", input: Tensor, min: Any = None, max: Any = None) -> Operand:
    bounds = [-math.inf if min is None else min, math.inf if max is None else max]
    return _elementwise(t, functions.clamp, input, *bounds)


@rule("clamp_max")
def clamp_max(t: "StepTracer", input: Tensor, max: Any) -> Operand:
    return clamp(t, input, None, max)


@rule("where")
def where(t: "StepTracer", condition: Tensor, input: Any, other: Any) -> Operand:
    if condition.dtype != torch.bool:  # the method has the condition second
        condition, input = input, condition
    elif torch.is_tensor(input) and input.dtype == torch.bool:
        raise NotCovered("between booleans")
    return _elementwise(t, Value.where, condition, input, other)


@rule("masked_fill")
def masked_fill(t: "StepTracer", input: Tensor, mask: Tensor, value: Any) -> Operand:
    return _elementwise(t, Value.where, mask, value, input)


@rule("to", "type_as")
def cast(t: "StepTracer", input: Tensor, *args: Any, **named: Any) -> Operand:
    for wanted in (*args, *named.values()):
        dtype = wanted.dtype if isinstance(wanted, Tensor) else wanted
        if isinstance(dtype, torch.dtype) and dtype not in (t.like.dtype, input.dtype, torch.get_default_dtype()):
            raise NotCovered(f"{dtype}")
    return _elementwise(t, lambda x: x, input)


@rule("linear")
def linear(t: "StepTracer", input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Operand:
    product = t.recorder.dense(t.operand(input), t.operand(weight), transposed=False)
    return product if bias is None else t.recorder.elementwise(operator.add, product, t.operand(bias))


@rule("matmul", "mm")
def matmul(t: "StepTracer", input: Tensor, other: Tensor) -> Operand:
    if not t.operand(input).varies:
        return t.recorder.dense(t.operand(other), t.operand(input), transposed=False, axis=-2)
    return t.recorder.dense(t.operand(input), t.operand(other), transposed=True)


@rule("addmm")
def addmm(t: "StepTracer", input: Tensor, mat1: Tensor, mat2: Tensor) -> Operand:
    return t.recorder.elementwise(operator.add, matmul(t, mat1, mat2), t.operand(input))


@rule("nearest_row")
def nearest_row(t: "StepTracer", latent: Tensor, codebook: Tensor) -> Operand:
    return t.recorder.nearest(t.operand(latent), t.operand(codebook))


def _along(t: "StepTracer", function: Callable[[Value], Value], x: Tensor, dim: Any, keepdim: bool = True) -> Operand:
    axes = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return t.recorder.along(function, t.operand(x), axes, keepdim)


def _reduction(function: Callable[[Value], Value]) -> Rule:
    def apply(t: "StepTracer", input: Tensor, dim: Any = None, keepdim: bool = False, dtype: None = None) -> Operand:
        return _along(t, function, input, dim, keepdim)

    return apply


RULES |= {"sum": _reduction(lambda x: x.reduced("sum")), "mean": _reduction(functions.mean)}
RULES |= {"amax": _reduction(functions.largest), "amin": _reduction(lambda x: -functions.largest(-x))}


@rule("var")
def variance(
    t: "StepTracer", input: Tensor, dim: Any, unbiased: bool = True, keepdim: bool = False, correction: Any = None
) -> Operand:
    lost = int(unbiased) if correction is None else correction
    return _along(t, lambda x: functions.variance(x, lost), input, None if isinstance(dim, bool) else dim, keepdim)


@rule("std")
def deviation(t: "StepTracer", *args: Any, **named: Any) -> Operand:
    return t.recorder.elementwise(functions.root, variance(t, *args, **named))


@rule("norm", "linalg_vector_norm")
def norm(t: "StepTracer", input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, **unused: Any) -> Operand:
    if unused.get("ord", p) not in (2, "fro"):
        raise NotCovered("other than the Euclidean one")
    return _along(t, lambda x: functions.root((x * x).reduced("sum")), input, dim, keepdim)


@rule("softmax")
def softmax(t: "StepTracer", input: Tensor, dim: int, dtype: None = None, _stacklevel: int = 3) -> Operand:
    return _along(t, functions.softmax, input, dim)


@rule("log_softmax")
def log_softmax(t: "StepTracer", input: Tensor, dim: int, dtype: None = None, _stacklevel: int = 3) -> Operand:
    return _along(t, functions.log_softmax, input, dim)


@rule("layer_norm")
def layer_norm(
    t: "StepTracer",
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Operand:
    normed = _along(t, lambda x: functions.layer_norm(x, eps), input, range(-len(normalized_shape), 0))
    return _scaled(t, normed, weight, bias)


@rule("rms_norm")
def rms_norm(
    t: "StepTracer", input: Tensor, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Operand:
    epsilon = torch.finfo(input.dtype).eps if eps is None else eps
    normed = _along(t, lambda x: functions.rms_norm(x, epsilon), input, range(-len(normalized_shape), 0))
    return _scaled(t, normed, weight, None)


def _scaled(t: "StepTracer", x: Operand, weight: Tensor | None, bias: Tensor | None) -> Operand:
    if weight is not None:
        x = t.recorder.elementwise(operator.mul, x, t.operand(weight))
    return x if bias is None else t.recorder.elementwise(operator.add, x, t.operand(bias))


@rule("dropout")
def dropout(t: "StepTracer", input: Tensor, p: float, training: bool = True, **named: Any) -> Operand:
    if not (named.get("train", training) and p):
        return _elementwise(t, lambda x: x, input)
    one = input.new_ones(())
    mask = t.drawn(input.shape, lambda shape: torch.dropout(one.expand(shape), p, train=True))
    return t.recorder.elementwise(operator.mul, t.operand(input), mask)


def _drawing(draw: Callable[..., Tensor]) -> Rule:
    def apply(t: "StepTracer", *size: Any, dtype: Any = None, device: Any = None) -> Operand:
        shape = size if isinstance(size[0], int) else size[0]
        if isinstance(shape, Tensor):
            like = shape
            shape, dtype, device = like.shape, dtype or like.dtype, device or like.device
        return t.drawn(shape, lambda whole: draw(whole, dtype=dtype, device=device))

    return apply


RULES |= dict.fromkeys(("rand", "rand_like"), _drawing(torch.rand))
RULES |= dict.fromkeys(("randn", "randn_like"), _drawing(torch.randn))
