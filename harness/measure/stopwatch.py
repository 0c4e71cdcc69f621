"""The one clock that times every arm, inside its worker."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.workloads.contract import Runner

# Fast steps are timed in blocks: a prefetching pipeline delivers in bursts, and a GPU is only waited for at a reading.
BLOCK_S = 0.05
MIN_BLOCKS = 3
WARM_WITHIN = 1.1
KEPT_LOSSES = 100


@dataclass(frozen=True)
class _Block:
    steps: int
    seconds: float
    input_wait_s: float
    compilations: int

    @property
    def step_s(self) -> float:
        return self.seconds / self.steps


class Stopwatch:
    """Pass it as `after_step`. It stops the run once `seconds` of steady steps have been timed."""

    def __init__(
        self,
        runner: Runner,
        synchronise: Callable[[], None],
        seconds: float,
        kept_losses: int = KEPT_LOSSES,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.runner, self.synchronise, self.seconds, self.clock = runner, synchronise, seconds, clock
        self.kept_losses = kept_losses
        self.losses: list[Any] = []
        self.blocks: list[_Block] = []
        self.size = self.remaining = 1
        self.waited, self.compiled = 0.0, 0
        self.reading = clock()

    def __call__(self, loss: Any) -> bool:
        if len(self.losses) < self.kept_losses:
            self.losses.append(loss)
        self.remaining -= 1
        if self.remaining:
            return True
        self.synchronise()
        elapsed = self.clock() - self.reading
        waited, compiled = self.runner.input_wait_s or 0.0, self.runner.compilations()
        self.blocks.append(_Block(self.size, elapsed, waited - self.waited, compiled - self.compiled))
        self.waited, self.compiled = waited, compiled
        if elapsed < BLOCK_S / 2 and len(self.blocks) > 1:
            self.size *= 2
        self.remaining = self.size
        steady = self._steady()
        done = len(steady) >= MIN_BLOCKS and sum(block.seconds for block in steady) >= self.seconds
        self.reading = self.clock()
        return not done

    def _steady(self) -> list[_Block]:
        """Warm-up lasts until a full-sized block is about as fast as those after it."""
        blocks = [block for block in self.blocks[1:] if block.steps == self.size]
        for start, block in enumerate(blocks[:-1]):
            if block.step_s <= WARM_WITHIN * statistics.median(later.step_s for later in blocks[start + 1 :]):
                return blocks[start:]
        # Steps that only ever get faster have no steady state to wait for.
        return blocks[-MIN_BLOCKS:] if len(blocks) > 10 * MIN_BLOCKS else []

    def figures(self) -> dict[str, Any]:
        steady = self._steady()
        total = sum(block.seconds for block in steady)
        share = sum(block.input_wait_s for block in steady) / total
        return {
            "first_step_s": self.blocks[0].seconds,
            "warm_up_steps": sum(block.steps for block in self.blocks) - self.size * len(steady),
            "steps_per_block": self.size,
            "block_step_s": [block.step_s for block in steady],
            "step_s": statistics.median(block.step_s for block in steady),
            "input_wait_share": None if self.runner.input_wait_s is None else share,
            "recompilations": sum(block.compilations for block in steady),
        }
