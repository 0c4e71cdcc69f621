"""Who is timed when: one arm at a time, in rounds of shuffled order, so that a machine's drift hits all alike."""

import dataclasses
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError
from harness.measure.contender import Contender
from harness.measure.statistics import MIN_SAMPLES
from harness.progress import Progress
from harness.workers.process import WorkerFailure

SAMPLE_S = 1.5
SHORTEST_SAMPLE_S = 0.3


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

    def run(self, contenders: Sequence[Contender], seed: int, progress: Progress) -> None:
        """How many rounds are run never depends on their results: stopping at significance would fake it."""
        shuffler, deadline = random.Random(seed), time.monotonic() + (self.budget or math.inf)
        overhead_s = 0.0
        for number in range(self.rounds):
            order = [contender for contender in contenders if contender.running]
            shuffler.shuffle(order)
            started = time.monotonic()
            if not order or (number and deadline - started < overhead_s + SHORTEST_SAMPLE_S * len(order)):
                return
            # What starting the processes leaves of the budget is shared out; until that is known, a quarter is.
            each_round = (deadline - started) / (self.rounds - number)
            spare = each_round - overhead_s if number else each_round / 4
            seconds = min(self.sample_s, max(SHORTEST_SAMPLE_S, 0.9 * spare / len(order)))
            for place, contender in enumerate(order):
                progress(
                    f"Round {number + 1} of {self.rounds}: {contender.arm.id}",
                    (number + place / len(order)) / self.rounds,
                )
                if not _sample(contender, seconds, deadline - time.monotonic() if number else math.inf):
                    return
            overhead_s = time.monotonic() - started - seconds * len(order)


def _sample(contender: Contender, seconds: float, remaining_s: float) -> bool:
    """False if the budget ran out, which is no fault of the arm."""
    launcher = contender.launcher
    cut_short = remaining_s < (launcher.timeout or math.inf)
    if cut_short:
        contender.launcher = dataclasses.replace(launcher, timeout=max(remaining_s, 1e-3))
    try:
        contender.take_sample(seconds)
    except WorkerFailure as failure:
        if cut_short and failure.status == "timeout":
            return False
        contender.stop(failure.status, str(failure))
    finally:
        contender.launcher = launcher
    return True
