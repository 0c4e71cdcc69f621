"""Who is timed when.

Each round starts a fresh process for every arm. They then take short turns in shuffled order, one running and the
rest paused. A shared machine can halve its speed from one second to the next; turns let that hit all arms alike.
"""

import contextlib
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError
from harness.machine import available_memory_bytes
from harness.measure.arm_run import ArmRun
from harness.measure.stopwatch import BLOCK_S
from harness.progress import Progress
from harness.results.statistics import MIN_SAMPLES, steadied_medians
from harness.workers.worker import Worker

SAMPLE_S = 1.5
SHORTEST_SAMPLE_S = 0.3
MIN_TURNS = 3
_LONGEST_TURN_S = 0.5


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

    def run(self, arm_runs: Sequence[ArmRun], seed: int, progress: Progress) -> None:
        """How many rounds are run never depends on their results: stopping at significance would fake it."""
        shuffler, deadline = random.Random(seed), time.monotonic() + (self.budget or math.inf)
        overhead_s = 0.0
        for number in range(self.rounds):
            order = [arm_run for arm_run in arm_runs if arm_run.running]
            shuffler.shuffle(order)
            started = time.monotonic()
            if not order or (number and deadline - started < overhead_s + SHORTEST_SAMPLE_S * len(order)):
                return
            # What starting the processes leaves of the budget is shared out; until that is known, a tenth is.
            each_round = (deadline - started) / (self.rounds - number)
            spare = each_round - overhead_s if number else each_round / 10
            seconds = min(self.sample_s, max(SHORTEST_SAMPLE_S, 0.9 * spare / len(order)))
            this_round = _Round(number, self.rounds, seconds, deadline if number else math.inf, shuffler, progress)
            try:
                for group in [order] if _fit_together(order) else [[arm_run] for arm_run in order]:
                    this_round.sample(group)
            except TimeoutError:
                return
            overhead_s = time.monotonic() - started - seconds * len(order)


def _fit_together(arm_runs: Sequence[ArmRun]) -> bool:
    """A paused process keeps its memory. A GPU's is too scarce for that, and some admit only one process."""
    on_cpu = all(arm_run.launcher.device == "cpu" for arm_run in arm_runs)
    return on_cpu and sum(arm_run.parity_host_bytes for arm_run in arm_runs) < 0.7 * available_memory_bytes()


@dataclass
class _Round:
    number: int
    rounds: int
    seconds: float
    deadline: float
    shuffler: random.Random
    progress: Progress

    def sample(self, group: Sequence[ArmRun]) -> None:
        with contextlib.ExitStack() as stack:
            workers: dict[ArmRun, Worker] = {}
            slowest_s = 0.0
            for place, arm_run in enumerate(group):
                self._report(f"starting {arm_run.arm.id}", place / (len(group) + 1))
                with arm_run.failure_as_row():
                    worker = stack.enter_context(arm_run.start_timing())
                    try:
                        slowest_s = max(slowest_s, worker.receive(self.deadline)["step_s"])
                    finally:
                        worker.pause()
                    workers[arm_run] = worker
            self._report("timing", len(group) / (len(group) + 1))
            turns, until = 0, time.monotonic() + self.seconds * len(workers)
            while workers and (turns < MIN_TURNS or time.monotonic() < until):
                self._ask_each(workers, min(max(BLOCK_S, slowest_s / 2), _LONGEST_TURN_S))
                turns += 1
            answers = {arm_run: event["answer"] for arm_run, event in self._ask_each(workers, 0).items()}
            medians = steadied_medians([answer["turn_step_s"] for answer in answers.values()]) if answers else []
            for (arm_run, answer), median in zip(answers.items(), medians, strict=True):
                arm_run.add_sample({**answer, "round": self.number, "step_s": median}, workers[arm_run].found)

    def _ask_each(self, workers: dict[ArmRun, Worker], seconds: float) -> dict[ArmRun, dict[str, Any]]:
        """Give each a turn. One that fails leaves `workers`."""
        events = {}
        for arm_run, worker in self.shuffler.sample(list(workers.items()), len(workers)):
            with arm_run.failure_as_row():
                worker.send({"seconds": seconds})
                events[arm_run] = worker.receive(self.deadline)
            worker.pause()
            if not arm_run.running:
                del workers[arm_run]
        return events

    def _report(self, activity: str, share: float) -> None:
        self.progress(f"Round {self.number + 1} of {self.rounds}: {activity}", (self.number + share) / self.rounds)
