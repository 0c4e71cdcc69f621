"""The one clock that times every arm, inside its worker."""

import time
from collections.abc import Callable, Generator
from typing import Any

from harness.workloads.contract import Runner

# Fast steps are timed in blocks: a prefetching pipeline delivers in bursts, and a GPU is only waited for at a reading.
BLOCK_S = 0.05
WARM_WITHIN = 1.1
KEPT_LOSSES = 100


class Stopwatch:
    """Pass it as `after_step`. It times the first step, waits for the speed to settle, then times turns.

    `next_turn` takes the latest step time, and returns how long the next turn may last, or 0 to stop.
    """

    def __init__(
        self,
        runner: Runner,
        synchronise: Callable[[], None],
        next_turn: Callable[[float], float],
        kept_losses: int = KEPT_LOSSES,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.runner, self.synchronise, self.next_turn, self.clock = runner, synchronise, next_turn, clock
        self.kept_losses = kept_losses
        self.losses: list[Any] = []
        self.figures: dict[str, Any] = {}
        # The runner owns the loop (Keras's fit cannot be stepped from outside), so the script is a generator
        # that yields how many steps to wait for.
        self._script = self._measure()
        self._remaining = next(self._script)

    def __call__(self, loss: Any) -> bool:
        if len(self.losses) < self.kept_losses:
            self.losses.append(loss)
        self._remaining -= 1
        if not self._remaining:
            self._remaining = next(self._script, 0)
        return self._remaining > 0

    def _measure(self) -> Generator[int, None, None]:
        self.figures["first_step_s"] = yield from self._block(1)
        step_s = yield from self._warm_up()
        compiled, turns, timed_s, waited_s = self.runner.compilations(), [], 0.0, 0.0
        while seconds := self.next_turn(step_s):
            steps = max(1, int(seconds / step_s))
            if steps > 3:
                yield from self._block(1 + steps // 10)  # the other arms have emptied the caches
            waited_s -= self.runner.input_wait_s or 0.0
            step_s = yield from self._block(steps)
            waited_s += self.runner.input_wait_s or 0.0
            timed_s += step_s * steps
            turns.append(step_s)
        self.figures |= {
            "turn_step_s": turns,
            "input_wait_share": None if self.runner.input_wait_s is None else waited_s / timed_s,
            "recompilations": self.runner.compilations() - compiled,
        }

    def _warm_up(self) -> Generator[int, None, float]:
        """Until a full-sized block is no longer clearly faster than the one before it."""
        steps, total, previous = 1, 1, None
        while True:
            step_s = yield from self._block(steps)
            total += steps
            if step_s * steps < BLOCK_S / 2:
                steps, previous = 2 * steps, None
            elif previous is not None and previous <= WARM_WITHIN * step_s:
                self.figures["warm_up_steps"] = total
                return step_s
            else:
                previous = step_s

    def _block(self, steps: int) -> Generator[int, None, float]:
        started = self.clock()
        yield steps
        self.synchronise()
        return (self.clock() - started) / steps
