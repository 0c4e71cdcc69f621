"""Intervals from process medians. Timing noise is proportional, so everything is computed on logarithms."""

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
    from scipy.special import stdtrit

    logs = np.log(samples)
    quantile = stdtrit(len(logs) - 1, 1 - (1 - CONFIDENCE) / (2 * comparisons))
    margin = min(50.0, quantile * logs.std(ddof=1) / math.sqrt(len(logs)))
    return Interval(math.exp(logs.mean()), math.exp(logs.mean() - margin), math.exp(logs.mean() + margin))
