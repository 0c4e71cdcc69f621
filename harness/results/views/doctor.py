"""The doctor's findings as the terminal shows them."""

from typing import Any

from harness.results.views.terminal import say


def print_findings(document: dict[str, Any]) -> None:
    subjects, findings = document["subjects"], document["findings"]
    say(" against ".join(f"{each['factory']} ({each['framework']} {each['type']})" for each in subjects), "bold")
    for finding in findings:
        say()
        say(finding["check"], "bold red")
        say(f"  {finding['evidence']}")
        say(f"  Where: {finding['place']}")
        say(f"  Cure:  {finding['cure']}")
    say()
    for subject in subjects:
        for note in subject["notes"]:
            say(note)
        for check, reason in subject["skipped"].items():
            say(f"Not checked, {check}: {reason}", "yellow")
    checked = ", ".join(check for subject in subjects for check in subject["checked"])
    say(
        f"{len(findings) or 'No'} finding{'s' * (len(findings) != 1)}. Checked: {checked}.", "" if findings else "green"
    )
