"""How much of a step does --explain account for, and does it find a layer that was slowed on purpose?

A layer is slowed in two ways: in both twins of a user's model, and in the torch twin alone of a built-in one. The
verdict must then name it.
"""

import argparse
import importlib
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
from harness.files import to_json, write_atomically
from harness.results.explanation import explained_arms, seconds_by_part
from harness.results.records import Result
from harness.workers.task import Context, Task
from harness.workers.worker import Worker
from harness.workloads.layer_times import NO_LAYER

MODELS = ("frae", "lstm-ae", "landmarks", "siamese")
SLOWED_LAYER, SLOWED_BY_S = "head", 0.02


class WithSlowedLayer(Task[Any]):
    """Runs a task after making the last layer of the torch twin of lstm-ae wait."""

    def __init__(self, task: Task[Any]) -> None:
        self.task = task

    def run(self, context: Context) -> Any:
        if context.framework == "torch":
            linear = importlib.import_module("torch").nn.Linear
            stock = linear.forward

            def forward(layer: Any, x: Any) -> Any:
                time.sleep(SLOWED_BY_S)
                return stock(layer, x)

            linear.forward = forward
        return self.task.run(context)


def explained(workload: str, rounds: int) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return harness.compare(workload, arms="tf:graph,torch:eager", rounds=rounds, explain=True, out=folder)


def with_planted_slowdown() -> Result:
    # A worker must be able to import a task's class, and cannot import this script as `__main__`.
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    slowed = importlib.import_module(Path(__file__).stem).WithSlowedLayer
    submit = Worker.submit
    setattr(Worker, "submit", lambda worker, task: submit(worker, slowed(task)))  # noqa: B010
    return explained("lstm-ae", rounds=5)


def figures_of(result: Result) -> dict[str, Any]:
    figures = {}
    for arm in explained_arms(result):
        assert arm.breakdown and arm.step_s
        parts = seconds_by_part(arm)
        figures[arm.id] = {
            "explained": 1 - arm.breakdown.unexplained,
            "outside_the_layers": parts[NO_LAYER].total / arm.step_s.median if NO_LAYER in parts else 0.0,
            "slowed_by_watching": arm.breakdown.traced_step_s / arm.step_s.median,
            "slowest_part": max(parts, key=lambda name: parts[name].total),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    rows = {}
    factory = f"{Path(__file__).with_name('slowed_layer.py')}:slowed"
    for name, workload in {**{name: name for name in MODELS}, "slowed in both": factory}.items():
        rows[name] = figures_of(explained(workload, rounds=1))
        print(name, rows[name], flush=True)
    planted = with_planted_slowdown()
    rows["slowed in torch"] = {"layer": SLOWED_LAYER, "verdict": planted.verdicts["stock"].summary}
    print(rows["slowed in torch"])
    if options.out:
        write_atomically(options.out, to_json({"environment": planted.environment, **rows}))


if __name__ == "__main__":
    main()
