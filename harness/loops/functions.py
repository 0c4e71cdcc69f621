"""Activations and norms, written with the ops of a `Step`. At a kink, each has the frameworks' gradient."""

import math

from harness.loops.builder import Value
from harness.loops.step import NotCovered

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LARGEST_MULTIPLIED_POWER = 8


def relu(x: Value) -> Value:
    return (x <= 0).where(0, x)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return (x <= 0).where(x * slope, x)


def clamp(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """Return `x` within the bounds. The gradient passes at a bound."""
    if low is not None:
        x = (x < low).where(low, x)
    if high is not None:
        x = (x > high).where(high, x)
    return x


def hardtanh(x: Value, low: float, high: float) -> Value:
    """Return `x` within the bounds. The gradient stops at a bound."""
    return (x <= low).where(low, (x >= high).where(high, x))


def hardsigmoid(x: Value) -> Value:
    return hardtanh(x + 3, 0, 6) * (1 / 6)


def silu(x: Value) -> Value:
    return x * x.apply("sigmoid")


def elu(x: Value, alpha: float = 1.0) -> Value:
    return (x > 0).where(x, alpha * clamp(x, None, 0).apply("expm1"))


def selu(x: Value) -> Value:
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def gelu(x: Value, by_tanh: bool) -> Value:
    if by_tanh:
        curve = (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).apply("tanh")
    else:
        curve = (x * math.sqrt(0.5)).apply("erf")
    return 0.5 * x * (1 + curve)


def softplus(x: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = x * beta
    return (scaled > threshold).where(x, clamp(scaled, None, threshold).apply("exp").apply("log1p") * (1 / beta))


def sign(x: Value) -> Value:
    return (x > 0) - (x < 0)


def absolute(x: Value) -> Value:
    return x * sign(x)


def softsign(x: Value) -> Value:
    return x / (1 + absolute(x))


def equal(a: Value, b: Value) -> Value:
    return (a <= b) * (b <= a)


def power(x: Value, exponent: float) -> Value:
    if exponent < 0:
        return 1 / power(x, -exponent)
    if exponent == 0.5:
        return x.apply("sqrt")
    if exponent != round(exponent):
        is_zero = equal(x, x.builder.number(0))
        return is_zero.where(0, (is_zero.where(1, x).apply("log") * exponent).apply("exp"))
    if exponent not in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        raise NotCovered(f"with the exponent {exponent}")
    result = x
    for _ in range(int(exponent) - 1):
        result = result * x
    return result


def mean(x: Value) -> Value:
    return x.reduced("sum") * (1 / x.width)


def largest(x: Value) -> Value:
    """Return the largest value. Equal ones share the gradient, and a NaN stays."""
    is_chosen = 1 - (x < x.reduced("largest"))
    return is_chosen.where(x, 0).reduced("sum") / is_chosen.reduced("sum")


def variance(x: Value, correction: float) -> Value:
    centred = x - mean(x)
    return (centred * centred).reduced("sum") / (x.width - correction)


def root(x: Value) -> Value:
    """Return the square root, with a gradient of zero at zero, as a norm or a standard deviation has."""
    is_zero = x <= 0
    return is_zero.where(0, is_zero.where(1, x).apply("sqrt"))


def rms_norm(x: Value, epsilon: float) -> Value:
    return x * (1 / (mean(x * x) + epsilon).apply("sqrt"))


def layer_norm(x: Value, epsilon: float) -> Value:
    return rms_norm(x - mean(x), epsilon)


def softmax(x: Value) -> Value:
    exponentials = (x - x.reduced("largest")).apply("exp")
    return exponentials * (1 / exponentials.reduced("sum"))


def log_softmax(x: Value) -> Value:
    shifted = x - x.reduced("largest")
    return shifted - shifted.apply("exp").reduced("sum").apply("log")
