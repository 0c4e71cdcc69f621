"""How the doctor's findings are shown."""

from harness.results.documents import DoctorDocument
from harness.results.phrases import counted
from harness.results.views.page import Page


def doctor_page(document: DoctorDocument) -> Page:
    """Lay out a table of the checks, and then each finding with its place and its cure."""
    subjects = document["subjects"]
    findings = document["findings"]
    page = Page()
    names = [f"{subject['factory']} ({subject['framework']} {subject['type']})" for subject in subjects]
    page.line(" against ".join(names), "bold")
    page.line()
    page.table(["check", "outcome"], _outcomes(document).items(), left=2)
    for finding in findings:
        page.line()
        page.line(finding["check"], "bold red")
        page.line(f"  {finding['evidence']}")
        page.line(f"  Where: {finding['place']}")
        page.line(f"  Cure:  {finding['cure']}")
    page.line()
    for subject in subjects:
        for note in subject["notes"]:
            page.line(note)
        for check, reason in subject["skipped"].items():
            page.line(f"Not checked, {check}: {reason}", "yellow")
    if findings:
        page.line(f"{counted(len(findings), 'finding')}.")
    else:
        page.line("No findings.", "green")
    return page


def _outcomes(document: DoctorDocument) -> dict[str, str]:
    """Return what came of each check. One that found something before it had to stop still counts as a finding."""
    outcomes: dict[str, str] = {}
    for subject in document["subjects"]:
        outcomes |= dict.fromkeys(subject["checked"], "passed")
        outcomes |= dict.fromkeys(subject["skipped"], "not checked")
    for finding in document["findings"]:
        outcomes[finding["check"]] = "FOUND"
    return outcomes
