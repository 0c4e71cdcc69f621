"""`twinbench info`: what could be compared on this machine."""

import dataclasses
from collections.abc import Mapping

from harness.comparing.mode_check import CheckModes, Reasons
from harness.frameworks import FRAMEWORKS
from harness.measure.environment import describe_environment
from harness.results.documents import ArmInfo, InfoDocument, WorkloadInfo
from harness.results.records import FORMAT
from harness.results.statuses import Role
from harness.results.views.info import info_page
from harness.results.views.page import displayed
from harness.workers.fork_server import fork_servers
from harness.workers.launcher import Launcher
from harness.workers.messages import WorkerFailure
from harness.workloads.arms import offered_arms
from harness.workloads.contract import FrameworkInfo
from harness.workloads.description import Workload
from harness.workloads.registry import find_workload, workload_names


def info(*, device: str = "cpu", python: Mapping[str, str] | None = None) -> InfoDocument:
    """List workloads, arms, versions and devices, and why an arm is unavailable, as `twinbench info --json` does."""
    launcher = Launcher(device, timeout=300, python=python or {}, hides_gpus=False)
    workloads = [find_workload(name) for name in workload_names()]
    arms = [arm for workload in workloads for arm in offered_arms(workload.family).values()]
    found: dict[str, FrameworkInfo] = {}
    reasons: dict[str, Reasons] = {}
    with fork_servers():
        for framework in FRAMEWORKS:
            launcher.preload(framework)
        for framework in FRAMEWORKS:
            modes = sorted({arm.mode for arm in arms if arm.framework == framework})
            try:
                with launcher.start(framework) as worker:
                    reasons[framework] = worker.call(CheckModes(modes))
                assert worker.started.framework is not None
                found[framework] = worker.started.framework
            except WorkerFailure as failure:
                reasons[framework] = dict.fromkeys(modes, str(failure))
    document = InfoDocument(
        format=FORMAT,
        kind="info",
        environment=describe_environment(found, launcher),
        devices={framework: {"cpu": None, "cuda": each.no_cuda} for framework, each in found.items()},
        workloads={workload.name: _describe(workload, reasons, device) for workload in workloads},
    )
    return displayed(document, info_page)


def _describe(workload: Workload, reasons: dict[str, Reasons], device: str) -> WorkloadInfo:
    rows = []
    for arm in offered_arms(workload.family).values():
        if not arm.why_lacking(workload):
            reason = reasons[arm.framework][arm.mode]
            row = ArmInfo(
                name=arm.name,
                role=Role(arm.role),
                default=arm.is_default_on(device),
                summary=arm.summary,
                available=reason is None,
                reason=reason,
            )
            rows.append(row)
    return WorkloadInfo(summary=workload.summary, settings=dataclasses.asdict(workload.defaults), arms=rows)
