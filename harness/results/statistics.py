"""Intervals from process medians. Timing noise is proportional, so everything is computed on logarithms."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from harness.results.records import Interval

CONFIDENCE = 0.95
MIN_SAMPLES = 5


def steadied_medians(turns: Sequence[Sequence[float]]) -> list[float]:
    """Each arm's median step time, from a table of arms by turns, less what all arms shared in each turn.

    Where a machine flips between two speeds, plain medians can land on different ones.
    """
    logs = np.log(turns)
    shared = logs.mean(axis=0)
    return [math.exp(median) for median in np.median(logs - shared + np.median(shared), axis=1)]


def interval(samples: Sequence[float], comparisons: int = 1) -> Interval:
    """The centre of two or more times or ratios, with its t interval.

    It is widened by Bonferroni's rule for the number of `comparisons` from which this one was picked.
    """
    logs = np.log(samples)
    quantile = t_quantile(1 - (1 - CONFIDENCE) / comparisons, len(logs) - 1)
    margin = min(50.0, quantile * logs.std(ddof=1) / math.sqrt(len(logs)))
    return Interval(math.exp(logs.mean()), math.exp(logs.mean() - margin), math.exp(logs.mean() + margin))


@functools.cache
def t_quantile(coverage: float, freedom: int) -> float:
    """The t within which, either way, Student's distribution holds `coverage`.

    Computed here so that a GPU machine with only torch and NumPy can give a verdict. With t = sqrt(freedom) tan(angle),
    the density is cos(angle) ** (freedom - 1).
    """
    angles = np.linspace(0, math.pi / 2, 200_001)
    areas = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(coverage, areas / areas[-1], angles[1:]))
