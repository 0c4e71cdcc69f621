"""How `twinbench info` is shown: the machine, the frameworks, and the workloads with their arms."""

from harness.machine import readable_bytes
from harness.results.descriptions import Environment
from harness.results.documents import ArmInfo, InfoDocument, WorkloadInfo
from harness.results.phrases import setting_text
from harness.results.views.page import Page
from harness.workloads.arms import FRAMEWORKS
from harness.workloads.registry import find_workload


def info_page(document: InfoDocument, detailed: bool = False) -> Page:
    """Lay out the machine and an overview of the workloads or, if `detailed`, each one's arms and settings in full."""
    workloads = document["workloads"]
    page = Page()
    _add_environment(page, document["environment"])
    if detailed:
        for name, workload in workloads.items():
            _add_arms(page, name, workload)
    else:
        _add_overview(page, workloads)
    page.line()
    _add_unavailable_arms(page, workloads)
    if detailed:
        for name in workloads:
            _add_settings(page, name)
    else:
        page.line("'twinbench info WORKLOAD' describes its arms and settings.")
    return page


def _add_environment(page: Page, environment: Environment) -> None:
    page.line(f"twinbench {environment['twinbench']}, Python {environment['python']}, {environment['system']}", "bold")
    page.line(f"{environment['cpu']}, {environment['cores']} core(s), {readable_bytes(environment['memory_bytes'])}")
    for framework, title in FRAMEWORKS.items():
        if found := environment["frameworks"].get(framework):
            versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
            cuda = f"No cuda: {found['no_cuda']}" if found["no_cuda"] else "cuda is available."
            page.line(f"{title}: {versions}. {cuda}")


def _add_overview(page: Page, workloads: dict[str, WorkloadInfo]) -> None:
    summaries = []
    arm_lists = []
    for name, workload in workloads.items():
        summaries.append([name, workload["summary"]])
        arm_lists.append([name, ", ".join(map(_name_with_state, workload["arms"]))])
    page.line()
    page.table(["workload", "what it is"], summaries, left=2, prose=True)
    page.line()
    page.table(["workload", "arms"], arm_lists, left=2, prose=True)


def _add_arms(page: Page, name: str, workload: WorkloadInfo) -> None:
    page.line()
    page.line(f"{name}: {workload['summary']}", "bold")
    rows = [[arm["name"], arm["role"], _state(arm), arm["summary"]] for arm in workload["arms"]]
    page.table(["arm", "role", "", "how it runs"], rows, left=4, prose=True)


def _state(arm: ArmInfo) -> str:
    if arm["reason"]:
        return "unavailable"
    return "default" if arm["default"] else ""


def _name_with_state(arm: ArmInfo) -> str:
    state = _state(arm)
    return f"{arm['name']} ({state})" if state else arm["name"]


def _add_unavailable_arms(page: Page, workloads: dict[str, WorkloadInfo]) -> None:
    """Add a line for each reason why arms are unavailable. An arm is named once, however many workloads have it."""
    names_by_reason: dict[str, list[str]] = {}
    for workload in workloads.values():
        for arm in workload["arms"]:
            if arm["reason"]:
                names_by_reason.setdefault(arm["reason"], []).append(arm["name"])
    for reason, names in names_by_reason.items():
        page.line(f"Unavailable: {', '.join(dict.fromkeys(names))}. {reason}", "yellow")


def _add_settings(page: Page, workload_name: str) -> None:
    defaults = find_workload(workload_name).defaults
    rows = []
    for name, rule in defaults.rules().items():
        meaning = rule.meaning
        if rule.choices:
            meaning += f": {', '.join(rule.choices)}"
        rows.append([name, setting_text(getattr(defaults, name)), meaning])
    page.table(["--set", "default", "meaning"], rows, left=3, prose=True)
