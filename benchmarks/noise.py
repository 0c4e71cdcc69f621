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
from collections import Counter
from pathlib import Path
from typing import Any

from harness.comparing import stages
from harness.comparing.request import Request
from harness.files import to_json, write_atomically
from harness.measure.arm_run import ArmRun, OwnStart, import_frameworks
from harness.measure.environment import describe_environment
from harness.measure.stopwatch import Stopwatch
from harness.measure.timing import TimeArm
from harness.measure.verdict import decide
from harness.progress import silent
from harness.results.records import ArmResult
from harness.workers.fork_server import fork_servers
from harness.workers.launcher import Launcher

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


def timed_rows(request: Request, cold_starts: list[OwnStart]) -> list[ArmResult]:
    """Run a comparison's rounds, and return its rows. Parity is left out, and one cold start serves all runs."""
    with stages.prepare(request) as comparison, tempfile.TemporaryDirectory() as folder:
        with stages.arm_runs(comparison, Path(folder)) as runs:
            import_frameworks(runs)
            if not cold_starts:
                runs[0].start_cold()
                cold_starts += runs[0].own_starts
            for run in runs:
                run.own_starts = list(cold_starts)
            request.schedule().run(runs, comparison.job.settings.seed, silent)
        for run in runs:
            if not run.running:
                sys.exit(run.row.reason)
            run.summarise()
    return [run.row for run in runs]


def figures_of(rows: list[ArmResult]) -> dict[str, Any]:
    one, again, slowed = rows
    figures: dict[str, Any] = {}
    for name, verdict in {"same": decide([one, again]), "slowed": decide([one, slowed])}.items():
        figures[name] = {"status": verdict.status, "slower": verdict.slower, **dataclasses.asdict(verdict)["ratio"]}
    return figures | {"step_s": [[sample.step_s for sample in row.samples] for row in rows]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="frae")
    parser.add_argument("--arm", default="torch:eager")
    parser.add_argument("--runs", type=int, default=40)
    parser.add_argument("--out", type=Path, default=Path("runs/noise.json"))
    options = parser.parse_args()
    plant_slowdown()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    runs = json.loads(options.out.read_text())["runs"] if options.out.exists() else []
    method = {"environment": describe_environment({}, Launcher()), "workload": options.workload, "arm": options.arm}
    cold_starts: list[OwnStart] = []
    with fork_servers():
        while len(runs) < options.runs:
            request = Request(options.workload, settings={"seed": len(runs)}, arms=[options.arm] * 3)
            runs.append(figures_of(timed_rows(request, cold_starts)))
            write_atomically(options.out, to_json({**method, "slowdown": SLOWDOWN, "runs": runs}))
            print(len(runs), {name: str(runs[-1][name]["status"]) for name in ("same", "slowed")}, flush=True)
    same = Counter(str(run["same"]["status"]) for run in runs)
    found = sum(run["slowed"]["status"] == "faster" and run["slowed"]["slower"].endswith("#3") for run in runs)
    print(f"An arm against itself: a winner in {same['faster']} of {len(runs)} runs.", end=" ")
    print(f"The machine was too busy in {same['inconclusive']}.")
    print(f"A planted slowdown of {SLOWDOWN:.0%}: found in {found} of {len(runs)} runs.")


if __name__ == "__main__":
    main()
