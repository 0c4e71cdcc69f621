"""The functions of a `Step` on whole vectors. Each errs by a few units in float32's last place, and keeps a NaN."""

import math
from typing import Any

from models_torch.loops.cpu.lanes import (
    binary_exponent,
    inlined,
    power_of_two,
    round,
    where_less,
    where_less_equal,
)

Vector = Any
# The logarithm of 2 in two parts. A whole number times the first is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.12194440e-4
_SMALLEST_NORMAL = 1.17549435e-38


@inlined
def _within(x: Vector, low: float, high: float) -> Vector:
    return where_less(x, low, low, where_less(high, x, high, x))


@inlined
def tanh(x: Vector) -> Vector:
    """Return tanh, by the rational approximation of Eigen and XLA."""
    x = _within(x, -7.9988117, 7.9988117)
    square = x * x
    numerator = square * -2.76076847742355e-16 + 2.00018790482477e-13
    numerator = (numerator * square - 8.60467152213735e-11) * square + 5.12229709037114e-08
    numerator = (numerator * square + 1.48572235717979e-05) * square + 6.37261928875436e-04
    numerator = numerator * square + 4.89352455891786e-03
    denominator = (square * 1.19825839466702e-06 + 1.18534705686654e-04) * square + 2.26843463243900e-03
    return numerator * x / (denominator * square + 4.89352518554385e-03)


@inlined
def erf(x: Vector) -> Vector:
    """Return erf, by XLA's rational approximation."""
    x = _within(x, -3.7439211, 3.7439211)
    square = x * x
    numerator = (square * 2.2905065861350646e-04 + 3.4082910107109506e-03) * square + 5.0955695062380861e-02
    numerator = (numerator * square + 1.8520832239976145e-01) * square + 1.128379143519084
    denominator = (square * -1.1791602954361697e-07 + 2.3547966471313185e-05) * square + 1.0179625278914885e-03
    denominator = (denominator * square + 1.4070470171167667e-02) * square + 1.1098505178285362e-01
    return numerator * x / ((denominator * square + 4.9746925110067538e-01) * square + 1.0)


@inlined
def _exp_of_remainder(x: Vector, doublings: Vector) -> Vector:
    """Return exp(x) over 2 to the power of `doublings`, which must be near 1. The polynomial is that of Cephes."""
    rest = x - doublings * _LOG_2_HIGH - doublings * _LOG_2_LOW
    series = (rest * 1.9875691500e-4 + 1.3981999507e-3) * rest + 8.3334519073e-3
    series = ((series * rest + 4.1665795894e-2) * rest + 1.6666665459e-1) * rest + 5.0000001201e-1
    return (series * rest + 1.0) * rest + 1.0


@inlined
def exp(x: Vector) -> Vector:
    x = _within(x, -104.0, 89.0)
    doublings = round(x * (1 / math.log(2)))
    half = round(doublings * 0.5)  # in two factors, since the power itself may not be a float
    return _exp_of_remainder(x, doublings) * power_of_two(half) * power_of_two(doublings - half)


@inlined
def sigmoid(x: Vector) -> Vector:
    x = _within(0.0 - x, -87.0, 87.0)
    doublings = round(x * (1 / math.log(2)))
    return 1.0 / (1.0 + _exp_of_remainder(x, doublings) * power_of_two(doublings))


@inlined
def expm1(x: Vector) -> Vector:
    half = tanh(0.5 * x)
    return where_less(x * x, 0.25, 2.0 * half / (1.0 - half), exp(x) - 1.0)


@inlined
def log(x: Vector) -> Vector:
    """Return the logarithm, by the series of artanh. A denormal number counts as 0."""
    doublings = binary_exponent(x * math.sqrt(0.5)) + 1.0
    half = round(doublings * 0.5)
    near_one = x * power_of_two(0.0 - half) * power_of_two(half - doublings)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    square = ratio * ratio
    series = (((square * (2 / 9) + 2 / 7) * square + 2 / 5) * square + 2 / 3) * square + 2.0
    result = doublings * _LOG_2_HIGH + (series * ratio + doublings * _LOG_2_LOW)
    result = where_less_equal(math.inf, x, math.inf, result)
    return where_less(x, 0.0, math.nan, where_less(x, _SMALLEST_NORMAL, -math.inf, result))


@inlined
def log1p(x: Vector) -> Vector:
    """Return log(1 + x). The quotient undoes the rounding of that sum."""
    rounded = (1.0 + x) - 1.0
    correction = where_less(x, 1.0, x / rounded, 1.0)
    return where_less_equal(rounded * rounded, 0.0, x, log(1.0 + x) * correction)
