"""Facts about this machine: its cores, its memory and its name.

Workers import this too, so it uses only the standard library.
"""

import math
import os
import platform
import re
import resource
import sys
from pathlib import Path
from typing import TypedDict


class Machine(TypedDict):
    cpu: str
    cores: int
    memory_bytes: int
    system: str
    python: str


def usable_cores() -> int:
    """Return how many cores this process may use, within its affinity and a container's quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    if quota.isdigit():
        return min(cores, math.ceil(int(quota) / int(period)))
    return cores


def busy_seconds() -> dict[int, float]:
    """Return for how long each core, by its number, has run programs or the kernel. Only Linux tells."""
    found = {}
    for core, fields in re.findall(r"^cpu([0-9]+) (.*)$", _read("/proc/stat"), re.MULTILINE):
        user, nice, system, _, _, interrupts, soft_interrupts = map(int, fields.split()[:7])
        found[int(core)] = (user + nice + system + interrupts + soft_interrupts) / os.sysconf("SC_CLK_TCK")
    return found


def total_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory_bytes() -> int:
    """Return the free memory, or a container's limit if that is lower."""
    available = _proc_bytes("/proc/meminfo", "MemAvailable") or total_memory_bytes()
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        limit = _read(path)
        if limit.isdigit():
            available = min(available, int(limit))
    return available


def peak_host_bytes() -> int:
    """Return this process's peak resident memory."""
    # On Linux `getrusage` would include the peak of the parent process.
    if peak := _proc_bytes("/proc/self/status", "VmHWM"):
        return peak
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def describe_machine() -> Machine:
    """Return the facts about this machine that a result records."""
    return {
        "cpu": _cpu_name(),
        "cores": usable_cores(),
        "memory_bytes": total_memory_bytes(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def readable_bytes(count: float) -> str:
    """Return a size for people to read, such as "1.25 GB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def _cpu_name() -> str:
    if model := re.search(r"model name\s*: (.*)", _read("/proc/cpuinfo")):
        return model[1]
    return platform.processor() or platform.machine()


def _proc_bytes(path: str, key: str) -> int | None:
    """Return, in bytes, the size on the line `key: N kB` of a file in /proc, or None if there is no such line."""
    match = re.search(rf"{key}:\s*([0-9]+) kB", _read(path))
    return int(match[1]) * 1024 if match else None


def _read(path: str) -> str:
    """Return the file's text, or nothing on a system that lacks the file."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
