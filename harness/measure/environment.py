"""Describing the machine and the software that a figure was measured on."""

import dataclasses
import datetime
import functools
import importlib.util
from collections.abc import Mapping
from typing import cast

from harness.machine import describe_machine
from harness.results.descriptions import Environment, Processor
from harness.variables import timing_variables
from harness.version import __version__
from harness.workers.launcher import Launcher
from harness.workloads.contract import FrameworkInfo

# A processor's other flags change with its microcode and its hypervisor, and choose no kernel.
_VECTOR_FLAGS = ("sse", "ssse", "avx", "amx", "fma", "f16c", "neon", "asimd", "sve", "bf16", "i8mm", "vsx")
_HIDDEN_GPUS = "GPUs are hidden from a worker on the CPU. 'twinbench info' says whether there is one."


def describe_environment(frameworks: Mapping[str, FrameworkInfo], launcher: Launcher) -> Environment:
    """Describe this machine, and the frameworks as that launcher's workers found them."""
    if launcher.device == "cpu" and launcher.hides_gpus:
        frameworks = {name: dataclasses.replace(info, no_cuda=_HIDDEN_GPUS) for name, info in frameworks.items()}
    environment = {
        "twinbench": __version__,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **describe_machine(),
        "processor": _processor(),
        "frameworks": {name: dataclasses.asdict(info) for name, info in frameworks.items()},
        "variables": timing_variables(),
    }
    return cast(Environment, environment)


@functools.cache
def _processor() -> Processor | None:
    if not importlib.util.find_spec("cpuinfo"):  # a bare GPU machine may lack it
        return None
    import cpuinfo

    found = cpuinfo.get_cpu_info()
    return Processor(
        vendor=found.get("vendor_id_raw"),
        family=found.get("family"),
        model=found.get("model"),
        instruction_set=sorted(flag for flag in found.get("flags", []) if flag.startswith(_VECTOR_FLAGS)),
    )
