"""Can the verdict be trusted on this machine?

Each run times three arms: one, the same again, and the same made 10% slower. The first pair must show no measurable
difference, and the slowdown must be found. Runs are appended to --out, so the benchmark can be stopped and continued.
"""

import argparse
import dataclasses
import importlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from harness import compare
from harness.files import to_json, write_atomically
from harness.measure.arm_run import ArmRun
from harness.measure.stopwatch import Stopwatch
from harness.measure.timing import TimeArm
from harness.measure.verdict import decide

SLOWDOWN = 0.1


class SlowedStopwatch(Stopwatch):
    """Before each step is reported, it keeps the processor busy for a tenth of the time that the step took."""

    step_started: float | None = None

    def __call__(self, loss: Any) -> bool:
        now = time.perf_counter()
        until = now + SLOWDOWN * (now - (self.step_started or now))
        while time.perf_counter() < until:
            pass
        go_on = super().__call__(loss)
        self.step_started = time.perf_counter()
        return go_on


class TimeSlowedArm(TimeArm):
    stopwatch = SlowedStopwatch


def plant_slowdown() -> None:
    """Let the third arm be timed by `TimeSlowedArm`."""
    # A worker must be able to import a task's class, and cannot import this script as `__main__`.
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    slowed = importlib.import_module(Path(__file__).stem).TimeSlowedArm

    def timing_task(self: ArmRun) -> Any:
        task = slowed if self.arm.id.endswith("#3") else TimeArm
        return task(self.job, self.arm.mode, self.weights)

    setattr(ArmRun, "timing_task", timing_task)  # noqa: B010


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="frae")
    parser.add_argument("--arm", default="torch:eager")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("runs/noise.json"))
    options = parser.parse_args()
    plant_slowdown()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    runs = json.loads(options.out.read_text())["runs"] if options.out.exists() else []
    while len(runs) < options.runs:
        with tempfile.TemporaryDirectory() as folder:
            result = compare(options.workload, arms=[options.arm] * 3, settings={"seed": len(runs)}, out=folder)
        if result.interrupted or not result.succeeded:
            sys.exit("Stopped." if result.interrupted else result.arms[0].reason)
        one, again, slowed = result.arms
        pairs = {"same": decide([one, again]), "slowed": decide([one, slowed])}
        run: dict[str, Any] = {}
        for name, verdict in pairs.items():
            run[name] = {"status": verdict.status, "slower": verdict.slower, **dataclasses.asdict(verdict)["ratio"]}
        run["step_s"] = [[sample.step_s for sample in arm.samples] for arm in result.arms]
        runs.append(run)
        method = {"workload": options.workload, "arm": options.arm, "settings": result.settings}
        write_atomically(options.out, to_json({"environment": result.environment, **method, "runs": runs}))
        print(len(runs), {name: str(verdict.status) for name, verdict in pairs.items()}, flush=True)
    quiet = sum(run["same"]["status"] == "no_difference" for run in runs)
    found = sum(run["slowed"]["status"] == "faster" and run["slowed"]["slower"].endswith("#3") for run in runs)
    print(f"An arm against itself: no measurable difference in {quiet} of {len(runs)} runs.")
    print(f"A planted slowdown of {SLOWDOWN:.0%}: found in {found} of {len(runs)} runs.")


if __name__ == "__main__":
    main()
