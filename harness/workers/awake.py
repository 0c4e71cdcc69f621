"""A clock that stands still while the command is suspended, by Ctrl-Z, by a scheduler, or because the machine sleeps.

The parent spends nearly all of its time in short waits for its workers. A wait that lasts far too long was suspended.
"""

import time
from multiprocessing.connection import Connection

LONGEST_WAIT_S = 0.25
_OVERSLEPT_S = 0.5
# Unlike the monotonic clock, this one goes on while a Linux machine sleeps.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)

_suspended_s = 0.0


def now() -> float:
    """Return the time in seconds, without those that were spent suspended."""
    return time.clock_gettime(_CLOCK) - _suspended_s


def suspended_s() -> float:
    """Return how long this process has been seen to be suspended, in all."""
    return _suspended_s


def wait_briefly(connection: Connection, deadline: float) -> bool:
    """Wait a moment for a message, and return whether there is one."""
    global _suspended_s
    started = now()
    seconds = max(0.0, min(LONGEST_WAIT_S, deadline - started))
    has_message = connection.poll(seconds)
    overslept_s = now() - started - seconds
    if overslept_s > _OVERSLEPT_S:
        _suspended_s += overslept_s
    return has_message
