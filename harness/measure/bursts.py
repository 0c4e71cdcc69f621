"""Pipelines that deliver in bursts: many batches at once, and then a long wait for the next lot.

A turn may hold such a wait or miss it, and a median of turns would ignore it. So the long waits are taken out of the
turns, and shared among the steps from the first wait to the last, which are whole bursts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A shorter wait that matters comes often enough for every turn to hold some.
_SHORTEST_S = 0.005
_TIMES_THE_USUAL = 3
_WANTED_WAITS = 3
_SHARE_THAT_MATTERS = 0.1


class TimedTurn(NamedTuple):
    first_step: int
    steps: int
    seconds: float


def long_waits(waits: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of the steps that waited far longer than the quick ones did, and by how many seconds."""
    seconds = np.array(waits)
    usual = np.quantile(seconds, 0.1)
    steps = np.flatnonzero(seconds > max(_SHORTEST_S, _TIMES_THE_USUAL * usual))
    return steps, seconds[steps] - usual


def needs_more_steps(waits: Sequence[float], elapsed_s: float) -> bool:
    """Return whether there were long waits that matter, but too few to tell how often they come."""
    steps, seconds = long_waits(waits)
    return len(steps) < _WANTED_WAITS and bool(seconds.sum() > _SHARE_THAT_MATTERS * elapsed_s)


def step_times(turns: Sequence[TimedTurn], waits: Sequence[float]) -> list[float]:
    """Return the mean time of a step in each turn, with an even share of the long waits in the place of its own."""
    steps, seconds = long_waits(waits)
    if not _keep_coming(steps, len(waits)):
        return [turn.seconds / turn.steps for turn in turns]
    each_step_s = seconds[1:].sum() / (steps[-1] - steps[0])
    times = []
    for turn in turns:
        is_inside = (turn.first_step <= steps) & (steps < turn.first_step + turn.steps)
        times.append(float((turn.seconds - seconds[is_inside].sum()) / turn.steps + each_step_s))
    return times


def _keep_coming(steps: np.ndarray, step_count: int) -> bool:
    """Return whether long waits come all through the steps. A few close together are a start, or a hiccup."""
    if len(steps) < 2:
        return False
    without_any = max(steps[0], step_count - steps[-1])
    return bool(without_any <= 2 * np.diff(steps).max())
