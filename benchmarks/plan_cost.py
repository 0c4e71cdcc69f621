"""What does the Python in TensorFlow's input pipeline cost? It is called for the order of examples, once an epoch.

Each arm takes turns with two forms of itself in which no Python runs. One shuffles with TensorFlow's ops, so it does
the same work, though not in torch's order. The other reads its order from constants, and so does not shuffle at all.
"""

import argparse
import math
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

from harness.data.passes import Passes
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

CASES = [("frae", "xla", 30, 4), ("windows", "gather", 120, 4)]
"""Each with its number of rounds, and of turns in a round."""
_KEPT: list[object] = []  # dropping an iterator can take ten seconds
STORED_EPOCHS = 8
TURN_S = 0.1


def stored_blocks(passes: Passes, first_rows: Any) -> tf.data.Dataset:
    """Return what `planned_blocks` does for a few epochs, over and over, from constants."""
    blocks = list(planned_blocks(Passes(passes.plan, epochs=STORED_EPOCHS), first_rows))
    return tf.data.Dataset.from_tensor_slices(
        {name: tf.stack([each[name] for each in blocks]) for name in blocks[0]}
    ).repeat()


def native_blocks(passes: Passes, first_rows: Any) -> tf.data.Dataset:
    """Return a dataset like that of `planned_blocks`, which TensorFlow shuffles itself."""
    plan = passes.plan
    rows = tf.constant(first_rows(np.arange(plan.examples)))
    numbers = tf.range(plan.examples, dtype=tf.int64)
    steps = tf.range(plan.steps, dtype=tf.int64)

    def block(epoch: tf.Tensor) -> dict[str, tf.Tensor]:
        indices = tf.reshape(tf.random.shuffle(numbers)[: plan.epoch_examples], [plan.steps, plan.batch_size])
        columns = {"epoch": epoch + 0 * steps, "step": epoch * plan.steps + steps}
        return columns | {"indices": indices, "rows": tf.gather(rows, indices)}

    return tf.data.Dataset.range(passes.begin(), tf.int64.max).map(block).prefetch(1)


FORMS = {"as it is": planned_blocks, "TensorFlow's ops": native_blocks, "constants": stored_blocks}


def turn_s(step: Callable[[Any], Any], batches: Iterator[Any], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step(next(batches))
    return time.perf_counter() - start


def measure(name: str, mode: str, rounds: int, turns: int, folder: Path) -> dict[str, Any]:
    workload: Any = find_workload(name)
    job = prepare_job(workload, workload.defaults.changed({"last_batch": "drop"}), None, folder)
    runner: Any = LoopTrainer(job, mode) if job.trains else backend.pipeline(job, mode)
    if job.trains:
        runner.load(State(job.initial_weights()))
    step = runner.step if job.trains else lambda batch: batch
    seconds: dict[str, list[float]] = {form: [] for form in FORMS}
    generator = np.random.default_rng(0)
    steps = 0
    # Two pipelines of one form can differ by several per cent, so each round makes its own.
    for _ in range(rounds):
        batches = {}
        for form in generator.permutation(list(FORMS)):
            with mock.patch.object(pipelines, "planned_blocks", FORMS[form]):
                batches[form] = iter(runner.feeder.batches(0))
            turn_s(step, batches[form], 5)
            seconds[form].append(0)
        _KEPT.append(batches)
        if not steps:  # whole epochs, so that each turn holds as many calls
            steps = job.plan.steps * math.ceil(TURN_S / turn_s(step, batches["constants"], job.plan.steps))
        for _ in range(turns):
            for form in generator.permutation(list(FORMS)):
                seconds[form][-1] += turn_s(step, batches[form], steps) / turns
    share = planning_s(job) * steps / job.plan.steps / np.median(seconds["as it is"])
    print(f"{name} tf:{mode}: working out the order takes {share:.2%} of an epoch of {job.plan.steps} steps")
    for form in ("TensorFlow's ops", "constants"):
        ratio = interval(np.divide(seconds["as it is"], seconds[form]).tolist())
        print(f"  over {form}: {ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f})", flush=True)
    rounded = {form: np.round(each, 4).tolist() for form, each in seconds.items()}
    return {"workload": name, "mode": mode, "planning_share": share, "turn_s": rounded}


def planning_s(job: Any) -> float:
    """Return how long the Python of one epoch runs."""
    start = time.perf_counter()
    for block in job.plan.blocks(0, STORED_EPOCHS):
        job.training_set.first_rows(block.indices)
    return (time.perf_counter() - start) / STORED_EPOCHS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="a JSON file for the mean turn of each round")
    options = parser.parse_args()
    backend.start("cpu", 2)
    rows = []
    for name, mode, rounds, turns in CASES:
        with scratch_folder() as folder:
            rows.append(measure(name, mode, rounds, turns, folder))
    if options.out:
        write_atomically(options.out, to_json(rows))
    os._exit(0)


if __name__ == "__main__":
    main()
