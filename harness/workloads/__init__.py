"""Framework-free descriptions of jobs, and the contract that their twins implement."""

from harness.workloads.registry import BUILTIN_WORKLOADS as WORKLOADS  # noqa: F401
from harness.workloads.registry import find_workload  # noqa: F401
