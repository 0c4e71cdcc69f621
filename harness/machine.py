"""Facts about this machine. Workers use this too, so it needs the standard library alone."""

import math
import os
import platform
import re
import resource
import sys
from pathlib import Path
from typing import Any


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    return min(cores, math.ceil(int(quota) / int(period))) if quota.isdigit() else cores


def total_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def available_memory_bytes() -> int:
    """Free memory, or a container's limit if that is lower."""
    free = _kilobytes("/proc/meminfo", "MemAvailable") or total_memory_bytes()
    limits = map(_read, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"))
    return min([free, *(int(limit) for limit in limits if limit.isdigit())])


def peak_host_bytes() -> int:
    """This process's peak resident memory. On Linux `getrusage` would include the peak of its parent."""
    fallback = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return _kilobytes("/proc/self/status", "VmHWM") or fallback


def describe_machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", _read("/proc/cpuinfo"))
    return {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": total_memory_bytes(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }


def readable_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def _kilobytes(path: str, key: str) -> int | None:
    match = re.search(rf"{key}:\s*([0-9]+) kB", _read(path))
    return int(match[1]) * 1024 if match else None


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
