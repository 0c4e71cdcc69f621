"""Choosing the cores that workers are bound to, so that two commands on one machine do not take the same ones."""

import os
import socket
import threading
import time

from harness.machine import busy_seconds

_LOOK_S = 0.1

_chosen: list[int] = []
_claims: list[socket.socket] = []
_choosing = threading.Lock()


def cores_for(count: int) -> tuple[int, ...]:
    """Return the cores for a worker with this many threads, or none on a system that cannot bind a process.

    A process keeps its choice until it ends, so all of its workers get the same cores.
    """
    if not hasattr(os, "sched_getaffinity"):
        return ()
    allowed = sorted(os.sched_getaffinity(0))
    if count >= len(allowed):
        return tuple(allowed)
    with _choosing:
        held = [core for core in _chosen if core in allowed]
        if len(held) < count:
            more = _choose([core for core in allowed if core not in held], count - len(held))
            _chosen.extend(more)
            held += more
    return tuple(sorted(held[:count]))


def _choose(cores: list[int], count: int) -> list[int]:
    """Claim idle cores first, and then busy ones. If too few are unclaimed, share those of other commands."""
    ranked = _idle_first(cores)
    claimed: list[int] = []
    for core in ranked:
        if len(claimed) < count and _claim(core):
            claimed.append(core)
    shared = [core for core in ranked if core not in claimed]
    return [*claimed, *shared][:count]


def _idle_first(cores: list[int]) -> list[int]:
    """Sort the cores by whether they are in use. That also shows other programs, and commands in other containers."""
    before = busy_seconds()
    time.sleep(_LOOK_S)
    after = busy_seconds()
    return sorted(cores, key=lambda core: after.get(core, 0) - before.get(core, 0) > _LOOK_S / 2)


def _claim(core: int) -> bool:
    """Return whether no other command has claimed the core, and claim it.

    The claim is a name in Linux's abstract socket namespace. All users see it, and it ends with its process.
    """
    claim = socket.socket(socket.AF_UNIX)
    try:
        claim.bind(f"\0twinbench-core-{core}")
    except OSError:
        claim.close()
        return False
    _claims.append(claim)
    return True
