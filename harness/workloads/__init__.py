"""Framework-free descriptions of jobs, and the contract that their twins implement."""

import importlib

from harness.errors import unknown_name
from harness.workloads.description import WindowWorkload

WORKLOADS = ("frae", "lstm-ae", "landmarks", "siamese", "windows", "augment")


def find_workload(name: str) -> WindowWorkload:
    if name not in WORKLOADS:
        raise unknown_name("workload", name, WORKLOADS)
    workload: WindowWorkload = importlib.import_module(
        f"{__name__}.builtin.{name.replace('-', '_')}.description"
    ).WORKLOAD
    return workload
