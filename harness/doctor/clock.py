"""The one clock that the doctor's checks read. Tests replace `current` by one that counts work instead of time."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Cost(NamedTuple):
    """What one call took."""

    wall_s: float
    cpu_s: float
    """Summed over the process's threads. Other work on the machine hardly changes it."""


class Clock:
    """The machine's own clock."""

    def now(self) -> float:
        """Return the seconds since some fixed moment."""
        return time.perf_counter()

    def measure(self, step: Callable[[], object]) -> Cost:
        """Call `step`, and return what that took."""
        cpu_started = time.process_time()
        started = self.now()
        step()
        wall_s = self.now() - started
        return Cost(wall_s, time.process_time() - cpu_started)


current = Clock()
