"""Measuring how much of the workers' cores other programs use while arms are timed."""

import contextlib
import importlib.util
import time
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from harness.machine import busy_seconds

# A tenth of a core goes to the upkeep of an ordinary machine. One more busy thread among sixteen already stalls a team
# of spinning threads.
_BUSY_CORES = 0.3
_BUSY_SHARE = {"cpu": 0.05, "cuda": 0.5}


class _Reading(NamedTuple):
    wall_s: float
    others_s: float


class LoadMeter:
    """Adds up the processor time on these cores that is neither the workers' nor this thread's.

    Time that a hypervisor gives to other virtual machines does not count: it hits all arms alike.
    """

    def __init__(self, cores: Collection[int], worker_ids: Iterable[int]) -> None:
        self._cores = cores
        self._can_measure = bool(cores) and importlib.util.find_spec("psutil") is not None
        self._own_s: dict[Any, float] = dict.fromkeys(_families(worker_ids) if self._can_measure else [], 0.0)
        self._wall_s = 0.0
        self._others_s = 0.0
        self._last = self._read()

    def count(self) -> None:
        """Count the time since the last call."""
        before, self._last = self._last, self._read()
        self._wall_s += self._last.wall_s - before.wall_s
        self._others_s += self._last.others_s - before.others_s

    def skip(self) -> None:
        """Leave out the time since the last call."""
        self._last = self._read()

    def other_cores(self) -> float | None:
        """Return how many cores other programs have kept busy, on average, or None if that cannot be seen."""
        if not (self._can_measure and self._wall_s):
            return None
        return max(0.0, self._others_s / self._wall_s)

    def _read(self) -> _Reading:
        for process in self._own_s:
            self._own_s[process] = _processor_s(process) or self._own_s[process]
        busy = busy_seconds()
        all_s = sum(busy.get(core, 0.0) for core in self._cores)
        return _Reading(time.monotonic(), all_s - sum(self._own_s.values()) - time.thread_time())


def is_busy(other_cores: float | None, cores: int, device: str) -> bool:
    """Return whether other programs took enough of the cores to decide a verdict."""
    return other_cores is not None and other_cores > max(_BUSY_CORES, _BUSY_SHARE[device] * cores)


def _families(process_ids: Iterable[int]) -> list[Any]:
    """Return these processes and all that they have started, such as a DataLoader's workers."""
    import psutil

    found = []
    for process_id in process_ids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(process_id)
            found += [process, *process.children(recursive=True)]
    return found


def _processor_s(process: Any) -> float | None:
    """Return the processor time that a process has used, or None if it has ended."""
    import psutil

    try:
        times = process.cpu_times()
    except psutil.Error:
        return None
    return float(times.user + times.system)
