"""Medians, ratios and confidence intervals of step times.

Timing noise is proportional to the time, so everything is computed on logarithms.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from harness.results.records import ArmResult, Interval

CONFIDENCE = 0.95
MIN_SAMPLES = 5
# This keeps the ends of an interval finite, and above zero, however much two samples disagree.
_WIDEST_LOG_MARGIN = 50.0


def steadied_medians(turns: Sequence[Sequence[float]]) -> list[float]:
    """Return each arm's median step time, after taking out the change of speed that all arms shared in each turn.

    `turns` has a row for each arm and a column for each turn. Where a machine flips between two speeds, plain medians
    could land on different ones. So each arm is set against each other one, by the median of their turns' ratios.
    """
    logs = np.log(turns)
    against_each_other = np.median(logs[:, None] - logs[None], axis=2)
    level = np.median(logs.mean(axis=0))
    return [math.exp(level + offset) for offset in against_each_other.mean(axis=1)]


def paired_ratios(slower: ArmResult, faster: ArmResult) -> list[float]:
    """Return `slower`'s step time over `faster`'s for each round that both ran, since a round shares its noise."""
    by_round = {sample.round: sample.step_s for sample in faster.samples}
    return [sample.step_s / by_round[sample.round] for sample in slower.samples if sample.round in by_round]


def interval(samples: Sequence[float], comparisons: int = 1) -> Interval:
    """Return the geometric mean of two or more times or ratios, with its t interval.

    The interval is widened by Bonferroni's rule for the number of `comparisons` from which this one was picked.
    """
    logs = np.log(samples)
    quantile = t_quantile(1 - (1 - CONFIDENCE) / comparisons, len(logs) - 1)
    margin = min(_WIDEST_LOG_MARGIN, quantile * logs.std(ddof=1) / math.sqrt(len(logs)))
    return Interval(math.exp(logs.mean()), math.exp(logs.mean() - margin), math.exp(logs.mean() + margin))


@functools.cache
def t_quantile(coverage: float, freedom: int) -> float:
    """Return the t for which Student's distribution, with `freedom` degrees of freedom, has `coverage` in -t to t.

    It is computed here, without SciPy, so that a GPU machine with only torch and NumPy can give a verdict.
    """
    # With t = sqrt(freedom) * tan(angle), the density is cos(angle) ** (freedom - 1).
    angles = np.linspace(0, math.pi / 2, 200_001)
    areas = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(coverage, areas / areas[-1], angles[1:]))
