"""What does the Python in TensorFlow's input pipeline cost? It works out the order of examples, once an epoch.

Each arm takes turns with itself on the same order read from constants, for which no Python runs. The synthetic data
has epochs of a few steps, so that Python is called more often than on real data.
"""

import argparse
import gc
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from harness.data.plan import Plan
from harness.files import to_json, write_atomically
from harness.results.statistics import interval
from harness.scratch import scratch_folder
from harness.workloads.contract import State
from harness.workloads.preparation import prepare_job
from harness.workloads.registry import find_workload
from models_tf.runtime import backend
from models_tf.runtime.planned_dataset import planned_blocks
from models_tf.runtime.trainer import LoopTrainer
from models_tf.twins import pipelines

CASES = [("frae", "xla"), ("lstm-ae", "graph"), ("lstm-ae", "xla"), ("landmarks", "graph"), ("windows", "gather")]
STORED_EPOCHS = 8
TURN_S = 0.4


def stored_blocks(plan: Plan, first_epoch: int, epochs: int | None, first_rows: Any) -> tf.data.Dataset:
    """Return what `planned_blocks` does for a few epochs, over and over, from constants."""
    blocks = list(planned_blocks(plan, first_epoch, STORED_EPOCHS, first_rows))
    return tf.data.Dataset.from_tensor_slices(
        {name: tf.stack([each[name] for each in blocks]) for name in blocks[0]}
    ).repeat()


def turn_s(step: Callable[[Any], Any], batches: Iterator[Any], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step(next(batches))
    return time.perf_counter() - start


def measure(name: str, mode: str, turns: int, folder: Path) -> dict[str, Any]:
    workload: Any = find_workload(name)
    job = prepare_job(workload, workload.defaults.changed({"last_batch": "drop"}), None, folder)
    runner: Any = LoopTrainer(job, mode) if job.trains else backend.pipeline(job, mode)
    if job.trains:
        runner.load(State(job.initial_weights()))
    step = runner.step if job.trains else lambda batch: batch
    with_python = iter(runner.feeder.batches(0))
    with mock.patch.object(pipelines, "planned_blocks", stored_blocks):
        without = iter(runner.feeder.batches(0))
    for batches in (with_python, without):
        turn_s(step, batches, 20)
    steps = max(20, round(20 * TURN_S / turn_s(step, without, 20)))
    gc.collect()
    ratios = []
    for turn in range(turns):
        order = (with_python, without) if turn % 2 else (without, with_python)
        seconds = {batches: turn_s(step, batches, steps) for batches in order}
        ratios.append(seconds[with_python] / seconds[without])
    ratio = interval(ratios)
    print(
        f"{name} tf:{mode}, {job.plan.steps} steps an epoch: {ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"
    )
    return {"workload": name, "mode": mode, "epoch_steps": job.plan.steps, "ratios": np.round(ratios, 4).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=60)
    parser.add_argument("--out", type=Path, help="a JSON file for the ratio of each turn")
    options = parser.parse_args()
    backend.start("cpu", 2)
    rows = []
    for name, mode in CASES:
        with scratch_folder() as folder:
            rows.append(measure(name, mode, options.turns, folder))
    if options.out:
        write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    main()
