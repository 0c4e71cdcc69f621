"""How the differences between old and new results are shown."""

from harness.results.documents import ArmDiff, ComparisonDiff, DiffDocument
from harness.results.phrases import duration, significant
from harness.results.statuses import REGRESSIONS, ArmChange, DiffStatus
from harness.results.views.page import Page


def diff_page(document: DiffDocument) -> Page:
    """Lay out a table of the arms' changes for each comparison, and then the outcome."""
    page = Page()
    for comparison in document["comparisons"]:
        _add_comparison(page, comparison)
    for sentence in document["unpaired"]:
        page.line(sentence, "yellow")
    limit = f"{100 * document['threshold']:g}% and the noise"
    if document["status"] == DiffStatus.NOT_COMPARABLE:
        page.line(
            "These cannot be compared. Measure both on one kind of machine while it is quiet, with the same work, arms "
            "and variables.",
            "bold red",
        )
    elif document["status"] == DiffStatus.REGRESSED:
        arms = [arm for comparison in document["comparisons"] for arm in comparison["arms"]]
        regressed = [arm["id"] for arm in arms if arm["status"] in REGRESSIONS]
        page.line(f"Broken, or slower beyond {limit}: {', '.join(regressed)}.", "bold red")
    else:
        page.line(f"No arm became slower beyond {limit}.", "green")
    return page


def _add_comparison(page: Page, comparison: ComparisonDiff) -> None:
    page.line(comparison["title"], "bold")
    obstacles = {
        "machines": comparison["machine_differences"],
        "workloads": comparison["workload_differences"],
        "inherited variables": comparison["variable_differences"],
    }
    for what, differences in obstacles.items():
        if differences:
            page.line(f"The {what} differ, so no ratio is formed: {'; '.join(differences)}.", "yellow")
    for side in comparison["busy"]:
        page.line(f"Other programs used the cores while the {side} one was timed, so no ratio is formed.", "yellow")
    if comparison["switch_changes"]:
        page.line(f"Switches: {'; '.join(comparison['switch_changes'])}.")
    if comparison["version_changes"]:
        page.line(f"Versions: {'; '.join(comparison['version_changes'])}.")
    page.table(["arm", "change", "old step", "new step", "new over old"], map(_row, comparison["arms"]), left=2)
    for arm in comparison["arms"]:
        if arm["status"] == ArmChange.BROKEN:
            page.line(f"{arm['id']} no longer runs: {arm['reason']}", "red")
    for note in comparison["notes"]:
        page.line(note, "yellow")
    if comparison["few_rounds"]:
        page.line("With fewer than 5 rounds the noise is poorly known. Measure without --quick for a gate.", "yellow")
    page.line()


def _row(arm: ArmDiff) -> list[str]:
    ratio_text = "-"
    if ratio := arm["ratio"]:
        ratio_text = f"{significant(ratio['median'])} ({significant(ratio['low'])}-{significant(ratio['high'])})"
    return [arm["id"], arm["status"].replace("_", " "), duration(arm["old_s"]), duration(arm["new_s"]), ratio_text]
