"""What a figure was measured on, and what could be measured here."""

import dataclasses
import datetime
import os
from collections.abc import Mapping
from typing import Any

from harness.errors import Unavailable
from harness.machine import describe_machine
from harness.results.records import FORMAT
from harness.version import __version__
from harness.workers.launcher import Launcher
from harness.workers.task_loop import Context
from harness.workers.worker import WorkerFailure
from harness.workloads import WORKLOADS, find_workload
from harness.workloads.arms import FRAMEWORKS, offered_arms

_TUNING_PREFIXES = ("XLA_FLAGS", "TF_XLA_", "TF_ENABLE_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "KMP_", "GOMP_", "ONEDNN_")


def describe_environment(found: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        "twinbench": __version__,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **describe_machine(),
        "frameworks": {
            name: {key: value for key, value in facts.items() if key != "import_s"} for name, facts in found.items()
        },
        "variables": {name: value for name, value in os.environ.items() if name.startswith(_TUNING_PREFIXES)},
    }


def info(*, device: str = "cpu", python: Mapping[str, str] | None = None) -> dict[str, Any]:
    """Workloads, arms, versions and devices, and why an arm is unavailable: `twinbench info`."""
    launcher = Launcher(device, timeout=300, python=python or {})
    workloads = [find_workload(name) for name in WORKLOADS]
    arms = [arm for workload in workloads for arm in offered_arms(workload.family).values()]
    found, reasons, devices = {}, {}, {}
    for framework in FRAMEWORKS:
        modes = sorted({arm.mode for arm in arms if arm.framework == framework})
        try:
            reply = launcher.call(framework, f"{__name__}:probe", {"modes": modes})
            found[framework], reasons[framework] = reply.found, reply.answer
            devices[framework] = {"cpu": None, "cuda": reply.found["no_cuda"]}
        except WorkerFailure as failure:
            reasons[framework] = dict.fromkeys(modes, str(failure))
    described = {}
    for workload in workloads:
        rows = []
        for arm in offered_arms(workload.family).values():
            reason = reasons[arm.framework][arm.mode]
            default = arm.default and arm.device in (None, device)
            if not arm.lacking(workload):
                row = {"name": arm.name, "role": arm.role, "default": default, "summary": arm.summary}
                rows.append({**row, "available": reason is None, "reason": reason})
        settings = dataclasses.asdict(workload.defaults)
        described[workload.name] = {"summary": workload.summary, "settings": settings, "arms": rows}
    environment = describe_environment(found)
    return {"format": FORMAT, "kind": "info", "environment": environment, "devices": devices, "workloads": described}


def probe(context: Context, modes: list[str]) -> dict[str, str | None]:
    """Inside a worker: why each mode is unavailable, or None."""
    reasons: dict[str, str | None] = dict.fromkeys(modes)
    for mode in modes:
        try:
            context.backend.check_mode(mode)
        except Unavailable as error:
            reasons[mode] = str(error)
    return reasons
