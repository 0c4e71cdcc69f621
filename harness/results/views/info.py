"""`twinbench info` as the terminal shows it."""

from typing import Any

from harness.machine import readable_bytes
from harness.results.phrases import setting_text
from harness.results.views.terminal import print_table, say
from harness.workloads.arms import FRAMEWORKS
from harness.workloads.description import WindowWorkload


def print_info(document: dict[str, Any], chosen: WindowWorkload | None) -> None:
    machine = document["environment"]
    say(f"twinbench {machine['twinbench']}, Python {machine['python']}, {machine['system']}", "bold")
    say(f"{machine['cpu']}, {machine['cores']} core(s), {readable_bytes(machine['memory_bytes'])}")
    for framework, title in FRAMEWORKS.items():
        if found := machine["frameworks"].get(framework):
            versions = ", ".join(f"{name} {version}" for name, version in found["versions"].items())
            say(
                f"{title}: {versions}. "
                + (f"No cuda: {found['no_cuda']}" if found["no_cuda"] else "cuda is available.")
            )
    reasons: dict[str, dict[str, None]] = {}
    for name, workload in document["workloads"].items():
        say()
        say(f"{name}: {workload['summary']}", "bold")
        rows = [
            [arm["name"], arm["role"], "unavailable" if arm["reason"] else "default" * arm["default"], arm["summary"]]
            for arm in workload["arms"]
        ]
        if chosen:
            print_table(["arm", "role", "", "how it runs"], rows, left=4, prose=True)
        else:
            say("  " + ", ".join(f"{name} ({state})" if state else name for name, _, state, _ in rows))
        for arm in workload["arms"]:
            if arm["reason"]:
                reasons.setdefault(arm["reason"], {})[arm["name"]] = None
    say()
    for reason, arms in reasons.items():
        say(f"Unavailable: {', '.join(arms)}. {reason}", "yellow")
    if chosen:
        _print_settings(chosen)
    else:
        say("'twinbench info WORKLOAD' describes its arms and settings.")


def _print_settings(workload: WindowWorkload) -> None:
    rows = []
    for name, rule in workload.defaults.rules().items():
        text = setting_text(getattr(workload.defaults, name))
        rows.append([name, text, rule.meaning + (f": {', '.join(rule.choices)}" if rule.choices else "")])
    print_table(["--set", "default", "meaning"], rows, left=3, prose=True)
