"""How many rounds are run, and how long each lasts."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError
from harness.measure.arm_run import ArmRun
from harness.measure.round import MIN_TURNS, Round
from harness.progress import Progress
from harness.results.statistics import MIN_SAMPLES
from harness.workers import awake

SAMPLE_S = 1.5
SHORTEST_SAMPLE_S = 0.3
# So often, in all, a round is run again because other programs used the cores.
_REPEATS = 2
_WANTED_TURNS = 20


@dataclass(frozen=True)
class Schedule:
    rounds: int = MIN_SAMPLES
    budget: float | None = None
    """Seconds for all rounds together. Only the first round may exceed it: without one there is no figure at all."""
    sample_s: float = SAMPLE_S

    def __post_init__(self) -> None:
        if self.rounds < 1:
            raise InputError(f"--rounds must be at least 1; a verdict needs {MIN_SAMPLES}.")
        if self.budget is not None and not 0 < self.budget < math.inf:
            raise InputError("--budget must be a number of seconds above 0.")

    def run(self, runs: Sequence[ArmRun], seed: int, progress: Progress, spent_s: float = 0.0) -> None:
        """Add a sample to each arm in each round. `spent_s` of the budget has gone already.

        How many rounds are run never depends on which arm leads: stopping at significance would fake it.
        """
        shuffler = random.Random(seed)
        deadline = awake.now() + (self.budget or math.inf) - spent_s
        overhead_s = 0.0
        is_thorough = self.rounds >= MIN_SAMPLES and self.budget is None
        repeats, turns = (_REPEATS, _WANTED_TURNS) if is_thorough else (0, MIN_TURNS)
        number = 0
        while number < self.rounds:
            order = [run for run in runs if run.running]
            started = awake.now()
            is_out_of_time = number > 0 and deadline - started < overhead_s + SHORTEST_SAMPLE_S * len(order)
            if not order or is_out_of_time:
                return
            # What starting the processes leaves of the budget is shared out; until that is known, a tenth is.
            each_round = (deadline - started) / (self.rounds - number)
            spare = each_round - overhead_s if number else each_round / 10
            seconds = min(self.sample_s, max(SHORTEST_SAMPLE_S, 0.9 * spare / len(order)))
            try:
                own_deadline = deadline if number else math.inf
                Round(number, self.rounds, seconds, own_deadline, shuffler, progress, turns).run(order)
            except TimeoutError:
                return
            overhead_s = awake.now() - started - seconds * len(order)
            sampled = [run for run in order if run.running]
            if repeats and any(run.row.samples[-1].busy for run in sampled):
                repeats -= 1
                for run in sampled:
                    run.discard_last_sample()
            else:
                number += 1
