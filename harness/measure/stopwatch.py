"""`Stopwatch`, which times an arm's steps inside its worker. Every arm is timed by this one clock."""

import time
from array import array
from collections.abc import Callable, Generator
from typing import Any, TypedDict

from harness.measure import bursts
from harness.workloads.contract import Runner

# Fast steps are timed in blocks, since a GPU is only waited for at a reading.
BLOCK_S = 0.05
# An arm is warm once a block's steps are no more than this many times as fast as those of the block before.
WARM_WITHIN = 1.1
KEPT_LOSSES = 100


class Figures(TypedDict, total=False):
    """What a stopwatch measures. Each entry appears once it is known."""

    first_step_s: float
    warm_up_steps: int
    """The steps before the first turn, the first step included."""
    turn_step_s: list[float]
    """The mean time of a step in each turn, with its share of the waits between a pipeline's bursts."""
    input_wait_share: float | None
    """The share of the timed steps that was spent waiting for batches, if the runner can tell."""
    recompilations: int
    """How often the arm compiled after it was warm."""


class Stopwatch:
    """Times a runner's first step, waits for its speed to settle, and then times its turns.

    Pass it to the runner as `after_step`, and read `figures` and `losses` afterwards. A turn is a run of steps during
    which the other arms wait.

    Args:
        runner: The runner that is timed.
        synchronise: Waits until the device has finished its work.
        next_turn: Takes the latest step time, and returns how many seconds the next turn may last, or 0 to stop.
        kept_losses: How many of the first losses to keep.
        clock: Returns the time in seconds.
        before_warm_up: Called after the first step. It returns once the arm has the machine to itself.
        opening_steps: How many steps are timed together as the first.
    """

    def __init__(
        self,
        runner: Runner,
        synchronise: Callable[[], None],
        next_turn: Callable[[float], float],
        kept_losses: int = KEPT_LOSSES,
        clock: Callable[[], float] = time.perf_counter,
        before_warm_up: Callable[[], None] = lambda: None,
        opening_steps: int = 1,
    ) -> None:
        self.runner = runner
        self.synchronise = synchronise
        self.next_turn = next_turn
        self.clock = clock
        self.before_warm_up = before_warm_up
        self.kept_losses = kept_losses
        self.opening_steps = opening_steps
        self.timed_steps: list[range] = []
        """The numbers of the steps in each turn, counted from the runner's first."""
        self.losses: list[Any] = []
        self.figures: Figures = {}
        self._waits = array("d")
        """How long each step after the first waited for its batch."""
        self._waited_s = 0.0
        self._stepping_s = 0.0
        # The runner owns the loop (Keras's fit cannot be stepped from outside), so the measurement is a generator
        # that yields how many steps to wait for.
        self._measurement = self._measure()
        self._remaining = next(self._measurement)

    def __call__(self, loss: Any) -> bool:
        """Count one finished step, and return whether the runner should go on."""
        if len(self.losses) < self.kept_losses:
            self.losses.append(loss)
        waited_s = self._waited_so_far()
        self._waits.append(waited_s - self._waited_s)
        self._waited_s = waited_s
        self._remaining -= 1
        if not self._remaining:
            self._remaining = next(self._measurement, 0)
        return self._remaining > 0

    def is_inside_a_burst(self) -> bool:
        """Return whether its pipeline delivers in bursts, and has not yet been timed over whole ones."""
        return bursts.needs_more_steps(self._waits, self._stepping_s)

    def _waited_so_far(self) -> float:
        """Return a running total of the input waits. If the runner cannot tell them, whole steps stand in."""
        waited_s = self.runner.input_wait_s
        return self.clock() if waited_s is None else waited_s

    def _measure(self) -> Generator[int, None, None]:
        self.figures["first_step_s"] = self.opening_steps * (yield from self._block(self.opening_steps))
        self.before_warm_up()
        del self._waits[:]
        self._stepping_s = 0.0
        step_s = yield from self._warm_up()
        compilations_when_warm = self.runner.compilations()
        turns = []
        timed_s = 0.0
        waited_s = 0.0
        while seconds := self.next_turn(step_s):
            steps = max(1, int(seconds / step_s))
            if steps > 3:
                yield from self._block(1 + steps // 10)  # not counted: the other arms have emptied the caches
            waited_s -= self.runner.input_wait_s or 0.0
            first_step = len(self._waits)
            step_s = yield from self._block(steps)
            waited_s += self.runner.input_wait_s or 0.0
            timed_s += step_s * steps
            self.timed_steps.append(range(self.opening_steps + first_step, self.opening_steps + first_step + steps))
            turns.append(bursts.TimedTurn(first_step, steps, step_s * steps))
        self.figures["turn_step_s"] = bursts.step_times(turns, self._waits)
        self.figures["input_wait_share"] = None if self.runner.input_wait_s is None else waited_s / timed_s
        self.figures["recompilations"] = self.runner.compilations() - compilations_when_warm

    def _warm_up(self) -> Generator[int, None, float]:
        """Run blocks until a full-sized one is not clearly faster than the last, and return its step time."""
        steps = 1
        total = self.opening_steps
        previous = None
        while True:
            step_s = yield from self._block(steps)
            total += steps
            if step_s * steps < BLOCK_S / 2:
                steps *= 2
                previous = None
            elif previous is not None and previous <= WARM_WITHIN * step_s:
                self.figures["warm_up_steps"] = total
                return step_s
            else:
                previous = step_s

    def _block(self, steps: int) -> Generator[int, None, float]:
        """Wait for this many steps, and return their mean time."""
        started = self.clock()
        self._waited_s = self._waited_so_far()
        yield steps
        self.synchronise()
        seconds = self.clock() - started
        self._stepping_s += seconds
        return seconds / steps
