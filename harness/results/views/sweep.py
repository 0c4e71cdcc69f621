"""A sweep as the terminal shows it."""

from collections import Counter
from typing import Any

from harness.results.views.terminal import say


def print_sweep(document: dict[str, Any]) -> None:
    for case in document["cases"]:
        say(f"{case['label']}: {case['status']}" + ", from an earlier run" * case["kept"], "bold")
        if case["summary"]:
            say(f"  {case['summary']}")
        if case["reason"]:
            say(f"  {case['reason']}", "yellow")
    counts = Counter(case["status"] for case in document["cases"])
    say()
    say(", ".join(f"{count} {status}" for status, count in counts.items()) + f"; saved in {document['folder']}.")
    if any(case["summary"] for case in document["cases"]):
        say(f"Open {document['folder']}/report.html.")
    if not document["passed"]:
        say("The same command runs what is missing or has failed.")
