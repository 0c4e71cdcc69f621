"""Which arm is timed when.

Each round starts a fresh process for every arm. They then take short turns in shuffled order, one running and the
rest paused. A shared machine can halve its speed from one second to the next; turns let that hit all arms alike.

Processes start one by one. Only arms whose first step has been timed, and is mostly compiling, start side by side. Each
arm always warms up alone.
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
from harness.measure.timing import AwaitingTurn, Timing, Turn, WarmUp
from harness.progress import Progress
from harness.results.statistics import MIN_SAMPLES, steadied_medians
from harness.workers.worker import Worker

SAMPLE_S = 1.5
SHORTEST_SAMPLE_S = 0.3
MIN_TURNS = 3
_LONGEST_TURN_S = 0.5
_MOSTLY_COMPILING = 20  # a first step as long as this many steps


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

    def run(self, runs: Sequence[ArmRun], seed: int, progress: Progress) -> None:
        """Add a sample to each arm in each round.

        How many rounds are run never depends on their results: stopping at significance would fake it.
        """
        shuffler = random.Random(seed)
        deadline = time.monotonic() + (self.budget or math.inf)
        overhead_s = 0.0
        for number in range(self.rounds):
            order = [run for run in runs if run.running]
            shuffler.shuffle(order)
            started = time.monotonic()
            is_out_of_time = number > 0 and deadline - started < overhead_s + SHORTEST_SAMPLE_S * len(order)
            if not order or is_out_of_time:
                return
            # What starting the processes leaves of the budget is shared out; until that is known, a tenth is.
            each_round = (deadline - started) / (self.rounds - number)
            spare = each_round - overhead_s if number else each_round / 10
            seconds = min(self.sample_s, max(SHORTEST_SAMPLE_S, 0.9 * spare / len(order)))
            this_round = _Round(number, self.rounds, seconds, deadline if number else math.inf, shuffler, progress)
            groups = [order] if _fit_together(order) else [[run] for run in order]
            try:
                for group in groups:
                    this_round.sample(group)
            except TimeoutError:
                return
            overhead_s = time.monotonic() - started - seconds * len(order)


def _fit_together(runs: Sequence[ArmRun]) -> bool:
    """Return whether all arms can be alive at once.

    A paused process keeps its memory. A GPU's is too scarce for that, and some admit only one process.
    """
    on_cpu = all(run.launcher.device == "cpu" for run in runs)
    return on_cpu and sum(run.parity_host_bytes for run in runs) < 0.7 * available_memory_bytes()


def _starts_by_compiling(run: ArmRun) -> bool:
    """Return whether the arm's start is known to be mostly tracing and compiling, which take one core.

    Real steps must not share the cores: torch's threads spin as they wait for each other, and slow a hundredfold.
    """
    return bool(run.warm_first_steps) and run.warm_first_steps[0] > _MOSTLY_COMPILING * run.row.samples[-1].step_s


@dataclass
class _Round:
    number: int
    rounds: int
    seconds: float
    """How long each arm is timed."""
    deadline: float
    shuffler: random.Random
    progress: Progress

    def sample(self, group: Sequence[ArmRun]) -> None:
        with contextlib.ExitStack() as stack:
            compiling = [run for run in group if _starts_by_compiling(run)]
            together = [[run] for run in group if run not in compiling]
            if compiling:
                together.append(compiling)
            workers: dict[ArmRun, Worker] = {}
            for runs in together:
                self._report(f"starting {', '.join(run.arm.id for run in runs)}", len(workers) / (len(group) + 1))
                workers |= self._start(runs, stack)
            ready: dict[ArmRun, AwaitingTurn] = self._give_each(workers, WarmUp())
            slowest_step_s = max((each.step_s for each in ready.values()), default=0.0)
            self._report("timing", len(group) / (len(group) + 1))
            turn = Turn(min(max(BLOCK_S, slowest_step_s / 2), _LONGEST_TURN_S))
            turns = 0
            until = time.monotonic() + self.seconds * len(workers)
            while workers and (turns < MIN_TURNS or time.monotonic() < until):
                self._give_each(workers, turn)
                turns += 1
            timings: dict[ArmRun, Timing] = {run: end.reply for run, end in self._give_each(workers, Turn(0)).items()}
            if not timings:
                return
            medians = steadied_medians([timing.turn_step_s for timing in timings.values()])
            for (run, timing), median in zip(timings.items(), medians, strict=True):
                run.add_sample(self.number, median, timing, workers[run], started_alone=[run] in together)

    def _start(self, runs: Sequence[ArmRun], stack: contextlib.ExitStack) -> dict[ArmRun, Worker]:
        """Start these arms side by side. Return the workers of those that took their first step, paused."""
        workers = {}
        for run in runs:
            with run.failure_as_row():
                workers[run] = stack.enter_context(run.start_timing())
        for run, worker in workers.items():
            with run.failure_as_row():
                worker.receive(self.deadline)
            worker.pause()
        return {run: worker for run, worker in workers.items() if run.running}

    def _give_each(self, workers: dict[ArmRun, Worker], message: Turn | WarmUp) -> dict[ArmRun, Any]:
        """Let each arm in turn act on the message, and return what each says then. One that fails leaves `workers`."""
        events = {}
        for run, worker in self.shuffler.sample(list(workers.items()), len(workers)):
            with run.failure_as_row():
                worker.send(message)
                events[run] = worker.receive(self.deadline)
            worker.pause()
            if not run.running:
                del workers[run]
        return events

    def _report(self, activity: str, share: float) -> None:
        self.progress(f"Round {self.number + 1} of {self.rounds}: {activity}", (self.number + share) / self.rounds)
