"""How long does a user wait? Time the default comparison and one port, as whole commands.

The comparison is set against the sum of its arms' cold starts (import, set-up and first step), which no harness can
avoid; the rows that its search adds do not count. With --before, another checkout of twinbench runs the same commands
in turn, with this interpreter.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness.files import to_json, write_atomically

_CHECKOUT = Path(__file__).resolve().parents[1]
_PORT = ["port", "examples/torch_models.py:tagger"]


def run_command(checkout: Path, arguments: list[str]) -> tuple[float, dict[str, Any]]:
    """Run a command of this checkout, and return its seconds and its JSON."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "harness", *arguments, "--json", "--out", out]
        started = time.monotonic()
        ran = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
        seconds = time.monotonic() - started
    if ran.returncode:
        sys.exit(f"In {checkout}, {arguments[0]} failed:\n{ran.stderr}")
    return seconds, json.loads(ran.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--before", type=Path, help="another checkout, such as that of the last release")
    parser.add_argument("--ports", type=int, default=5, help="how often each checkout runs the port")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    checkouts = {"this": _CHECKOUT}
    if options.before:
        checkouts["before"] = options.before

    port_s: dict[str, list[float]] = {name: [] for name in checkouts}
    for _ in range(options.ports):
        for name, checkout in checkouts.items():
            port_s[name].append(run_command(checkout, _PORT)[0])
    figures: dict[str, Any] = {}
    for name, checkout in checkouts.items():
        compare_s, result = run_command(checkout, ["compare"])
        cold_s = sum(
            arm["import_s"] + arm["setup_s"] + arm["first_step_s"]
            for arm in result["arms"]
            if not arm.get("tuned_from")
        )
        figures.setdefault("environment", result["environment"])
        figures[name] = {"port_s": port_s[name], "compare_s": compare_s, "cold_starts_s": cold_s}
        figures[name]["search_s"] = (result.get("tuning") or {}).get("seconds")
        print(f"{name}: the port takes {statistics.median(port_s[name]):.1f} s.", end=" ")
        print(f"The comparison takes {compare_s:.0f} s, {compare_s / cold_s:.2f} times its cold starts.", flush=True)
    if options.before:
        ratio = statistics.median(this / before for this, before in zip(*port_s.values(), strict=True))
        print(f"The port takes {ratio:.2f} of its time before.")
    if options.out:
        write_atomically(options.out, to_json(figures))


if __name__ == "__main__":
    main()
