"""One round: a fresh process for every arm, and a sample from each.

The processes take short turns in shuffled order, one running and the rest paused. A shared machine can halve its speed
from one second to the next; turns let that hit all arms alike.

Processes start one by one. Only arms whose first step has been timed, and is mostly compiling, start side by side. Each
arm always warms up alone.
"""

import contextlib
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.machine import available_memory_bytes
from harness.measure.arm_run import ArmRun, RoundFigures
from harness.measure.load import LoadMeter, is_busy
from harness.measure.stopwatch import BLOCK_S
from harness.measure.timing import AwaitingTurn, Timing, Turn, WarmUp
from harness.progress import Progress
from harness.results.statistics import steadied_medians
from harness.workers import awake
from harness.workers.worker import Worker

MIN_TURNS = 3
_LONGEST_TURN_S = 0.5
_MOSTLY_COMPILING = 20  # a first step as long as this many steps
# A round may last this many times as long for an arm that has not yet been through whole bursts.
_LONGEST_FOR_BURSTS = 8
# And this many times as long to reach `wanted_turns`.
_LONGEST_FOR_TURNS = 2


def starts_by_compiling(first_step_s: float, step_s: float) -> bool:
    """Return whether a start is mostly tracing and compiling, which take one core.

    Real steps must not share the cores: torch's threads spin as they wait for each other, and slow a hundredfold.
    """
    return first_step_s > _MOSTLY_COMPILING * step_s


def _may_share_start(run: ArmRun) -> bool:
    if run.warm_first_steps and run.row.samples:
        return starts_by_compiling(run.warm_first_steps[0], run.row.samples[-1].step_s)
    return run.may_share_start


def _has_own_variables(run: ArmRun) -> bool:
    return bool(run.launcher.setting and run.launcher.setting.variables)


def _fit_together(runs: Sequence[ArmRun]) -> bool:
    """Return whether all arms can be alive at once.

    A paused process keeps its memory. A GPU's is too scarce for that, and some admit only one process.
    """
    on_cpu = all(run.launcher.device == "cpu" for run in runs)
    return on_cpu and sum(run.parity_host_bytes for run in runs) < 0.7 * available_memory_bytes()


@dataclass
class _Turns:
    """What the parent saw of a group's turns. In a pass, each arm has one."""

    kept: list[int] = field(default_factory=list)
    """The numbers of the passes during which nothing was suspended."""
    other_cores: float | None = None


@dataclass
class Round:
    number: int
    rounds: int
    seconds: float
    """How long each arm is timed."""
    deadline: float
    shuffler: random.Random
    progress: Progress
    wanted_turns: int = MIN_TURNS
    """Slow steps give few turns in `seconds`, and so a noisy median."""

    def run(self, runs: Sequence[ArmRun]) -> None:
        """Add a sample to each arm that does not fail. Raise `TimeoutError` at the deadline."""
        order = self.shuffler.sample(runs, len(runs))
        for group in [order] if _fit_together(order) else [[run] for run in order]:
            self.sample(group)

    def sample(self, group: Sequence[ArmRun]) -> None:
        with contextlib.ExitStack() as stack:
            compiling = [run for run in group if _may_share_start(run)]
            together = [compiling] if compiling else []
            together += [[run] for run in group if run not in compiling]
            workers: dict[ArmRun, Worker] = {}
            for runs in together:
                self._report(f"starting {', '.join(run.arm.id for run in runs)}", len(workers) / (len(group) + 1))
                workers |= self._start(runs, stack)
            ready: dict[ArmRun, AwaitingTurn] = self._give_each(workers, WarmUp())
            if not ready:
                return
            self._report("timing", len(group) / (len(group) + 1))
            turns = self._take_turns(workers, ready)
            timings: dict[ArmRun, Timing] = {run: end.reply for run, end in self._give_each(workers, Turn(0)).items()}
            if not timings:
                return
            step_times = [[timing.turn_step_s[number] for number in turns.kept] for timing in timings.values()]
            launcher = group[0].launcher
            busy = is_busy(turns.other_cores, len(launcher.cores), launcher.device)
            for run, times, step_s in zip(timings, step_times, steadied_medians(step_times), strict=True):
                figures = RoundFigures(self.number, step_s, times, turns.other_cores, busy, [run] in together)
                run.add_sample(figures, timings[run], workers[run])

    def _take_turns(self, workers: dict[ArmRun, Worker], waiting: dict[ArmRun, AwaitingTurn]) -> _Turns:
        slowest_step_s = max(each.step_s for each in waiting.values())
        turn_s = min(max(BLOCK_S, slowest_step_s / 2), _LONGEST_TURN_S)
        cores = next(iter(workers)).launcher.cores
        meter = LoadMeter(cores, [each.process.handle.pid for each in workers.values()])
        turns = _Turns()
        passes = 0
        started = awake.now()
        planned_s = self.seconds * len(workers)
        while workers:
            wanted_s = planned_s
            if any(each.inside_a_burst for each in waiting.values()):
                wanted_s *= _LONGEST_FOR_BURSTS
            elif len(turns.kept) < self.wanted_turns:
                wanted_s *= _LONGEST_FOR_TURNS
            if len(turns.kept) >= MIN_TURNS and awake.now() - started >= wanted_s:
                break
            suspended_s = awake.suspended_s()
            # The cores of a virtual machine change speed one by one, and a thread tends to stay on its core. So all
            # arms start a pass on the same one.
            waiting = self._give_each(workers, Turn(turn_s, cores[passes % len(cores)] if cores else None))
            if awake.suspended_s() == suspended_s:
                turns.kept.append(passes)
                meter.count()
            else:
                meter.skip()
            passes += 1
        turns.other_cores = meter.other_cores()
        return turns

    def _start(self, runs: Sequence[ArmRun], stack: contextlib.ExitStack) -> dict[ArmRun, Worker]:
        """Start these arms side by side. Return the workers of those that took their first step, paused.

        An arm that compiles anew takes the longest. It gets a core to itself, and the others queue for the rest.
        """
        slow = [run for run in runs if run.compiles_anew]
        # Those with variables of their own may still be importing their framework.
        quick = sorted((run for run in runs if run not in slow), key=_has_own_variables)
        at_once = max(1, runs[0].launcher.thread_count - len(slow)) if slow else len(quick)
        slow_workers = self._launch(slow, stack)
        workers: dict[ArmRun, Worker] = {}
        for first in range(0, len(quick), at_once):
            workers |= self._await_first_steps(self._launch(quick[first : first + at_once], stack))
        return workers | self._await_first_steps(slow_workers)

    def _launch(self, runs: Sequence[ArmRun], stack: contextlib.ExitStack) -> dict[ArmRun, Worker]:
        workers = {}
        for run in runs:
            with run.failure_as_row():
                workers[run] = stack.enter_context(run.start_timing())
        return workers

    def _await_first_steps(self, workers: dict[ArmRun, Worker]) -> dict[ArmRun, Worker]:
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
