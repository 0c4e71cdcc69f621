"""Intervals from process medians. Timing noise is proportional, so everything is computed on logarithms."""

import math
from collections.abc import Sequence

import numpy as np

from harness.results.records import Interval

CONFIDENCE = 0.95
MIN_SAMPLES = 5


def interval(samples: Sequence[float]) -> Interval:
    """The centre of two or more samples, with its t interval."""
    logs = np.log(samples)
    return _around(logs.mean(), logs.var(ddof=1) / len(logs), len(logs) - 1, comparisons=1)


def ratio_interval(slower: Sequence[float], faster: Sequence[float], comparisons: int = 1) -> Interval:
    """Welch's interval, widened by Bonferroni's rule for the number of pairs that this one was picked from."""
    sides = [np.log(slower), np.log(faster)]
    variances = [side.var(ddof=1) / len(side) for side in sides]
    spread = sum(variance**2 / (len(side) - 1) for variance, side in zip(variances, sides, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else 1
    return _around(sides[0].mean() - sides[1].mean(), sum(variances), freedom, comparisons)


def _around(centre: float, variance: float, freedom: float, comparisons: int) -> Interval:
    from scipy.special import stdtrit

    margin = min(50.0, stdtrit(freedom, 1 - (1 - CONFIDENCE) / (2 * comparisons)) * math.sqrt(variance))
    return Interval(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))
