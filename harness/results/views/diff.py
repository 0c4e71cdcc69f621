"""A diff as the terminal shows it."""

from typing import Any

from harness.results.phrases import duration, significant
from harness.results.regression import FAILING
from harness.results.views.terminal import print_table, say


def print_diff(document: dict[str, Any]) -> None:
    for comparison in document["comparisons"]:
        say(comparison["title"], "bold")
        for key, what in (
            ("machine_differences", "The machines differ"),
            ("workload_differences", "The workloads differ"),
        ):
            if comparison[key]:
                say(f"{what}, so no ratio is formed: {'; '.join(comparison[key])}.", "yellow")
        if comparison["version_changes"]:
            say(f"Versions: {'; '.join(comparison['version_changes'])}.")
        rows = [
            [
                arm["id"],
                arm["status"].replace("_", " "),
                duration(arm["old_s"]),
                duration(arm["new_s"]),
                _ratio(arm["ratio"]),
            ]
            for arm in comparison["arms"]
        ]
        print_table(["arm", "change", "old step", "new step", "new over old"], rows, left=2)
        for arm in (arm for arm in comparison["arms"] if arm["status"] == "broken"):
            say(f"{arm['id']} no longer runs: {arm['reason']}", "red")
        if comparison["few_rounds"]:
            say("With fewer than 5 rounds the noise is poorly known. Measure without --quick for a gate.", "yellow")
        say()
    for line in document["unpaired"]:
        say(line, "yellow")
    failing = [
        arm["id"] for comparison in document["comparisons"] for arm in comparison["arms"] if arm["status"] in FAILING
    ]
    limit = f"{100 * document['threshold']:g}% and the noise"
    if document["status"] == "not_comparable":
        say("These cannot be compared. Measure both on one kind of machine, with the same work and arms.", "bold red")
    elif failing:
        say(f"Broken, or slower beyond {limit}: {', '.join(failing)}.", "bold red")
    else:
        say(f"No arm became slower beyond {limit}.", "green")


def _ratio(ratio: dict[str, float] | None) -> str:
    return "{} ({}-{})".format(*(significant(ratio[key]) for key in ("median", "low", "high"))) if ratio else "-"
