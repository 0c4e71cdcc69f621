"""How fast are the pipelines for a user's own training, and what do they cost?

forecast: an epoch of shuffled windows with their targets, against each framework's usual way, in turns.
memory: the peak memory of a process that reads batches of 1 MB, at windows of 16 to 4,096 rows.
swap: a training step of `landmarks` with the random swap, in turns with one without.
"""

import argparse
import itertools
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from harness import SeriesExamples, make_examples
from harness.files import to_json, write_atomically
from harness.frameworks import framework_module
from harness.results.statistics import interval
from harness.scratch import scratch_folder
from harness.workloads.contract import State
from harness.workloads.preparation import prepare_job
from harness.workloads.registry import find_workload

ROWS, CHANNELS, WINDOW, HORIZON, BATCH = 100_000, 8, 24, 6, 256
MEMORY_WINDOWS = (16, 256, 4096)


def examples(window: int, rows: int = ROWS) -> SeriesExamples:
    values = np.random.default_rng(0).standard_normal((rows, CHANNELS), np.float32)
    return make_examples(values, window, targets=0, horizon=HORIZON, validation=0)[0]


def ours(framework: str, train: SeriesExamples, batch_size: int) -> Iterable[Any]:
    if framework == "tf":
        from models_tf import as_dataset

        return as_dataset(train, batch_size)
    from models_torch import as_loader

    return as_loader(train, batch_size)


def usual(framework: str, values: np.ndarray) -> Any:
    """Return the same windows and targets as each framework's documentation makes them."""
    targets = np.lib.stride_tricks.sliding_window_view(values[WINDOW:, 0], HORIZON)
    if framework == "tf":
        import keras

        return keras.utils.timeseries_dataset_from_array(
            values[:-HORIZON], targets, WINDOW, batch_size=BATCH, shuffle=True
        )
    import torch

    rows = torch.from_numpy(values)

    class PerItem(torch.utils.data.Dataset[Any]):
        def __len__(self) -> int:
            return len(targets)

        def __getitem__(self, at: int) -> Any:
            return rows[at : at + WINDOW], rows[at + WINDOW : at + WINDOW + HORIZON, 0]

    return torch.utils.data.DataLoader(PerItem(), BATCH, shuffle=True)


def in_turns(work: dict[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Return the seconds that each piece of work took in each round, after one round that is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in work}
    generator = np.random.default_rng(0)
    for _ in range(rounds + 1):
        for name in generator.permutation(list(work)):
            start = time.perf_counter()
            work[name]()
            seconds[name].append(round(time.perf_counter() - start, 5))
    return {name: each[1:] for name, each in seconds.items()}


def forecast(framework: str) -> dict[str, list[float]]:
    framework_module(framework, "runtime.backend").start("cpu", 2)
    train = examples(WINDOW)

    def epoch(pipeline: Iterable[Any]) -> Callable[[], None]:
        def read() -> None:
            assert sum(targets.shape[0] for _, targets in pipeline) == len(train)

        return read

    pipelines = {"usual": usual(framework, train.windows.values), "ours": ours(framework, train, BATCH)}
    return in_turns({name: epoch(pipeline) for name, pipeline in pipelines.items()}, 7)


def peak_bytes(framework: str, window: int) -> int:
    framework_module(framework, "runtime.backend").start("cpu", 2)
    for _ in itertools.islice(ours(framework, examples(window, 10 * ROWS), 2**15 // window), 400):
        pass
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def swap(framework: str) -> dict[str, list[float]]:
    framework_module(framework, "runtime.backend").start("cpu", 2)
    trainer_class = framework_module(framework, "runtime.trainer").LoopTrainer
    workload: Any = find_workload("landmarks")
    settings = workload.defaults.changed({"sequences": 320, "last_batch": "drop"})
    with scratch_folder() as folder:
        job = prepare_job(workload, settings, None, folder)

        def steps(augment: list[str]) -> Callable[[], object]:
            own = job.with_settings(augment=augment)
            if framework == "tf":
                trainer = trainer_class(own, "graph")
            else:
                import torch

                trainer = trainer_class(own, "eager", torch.device("cpu"))
            trainer.load(State(job.initial_weights()))
            batches = iter(trainer.feeder.batches(0))
            return lambda: [float(trainer.step(next(batches))) for _ in range(5)]

        return in_turns({"with": steps(["swap"]), "without": steps([])}, 150)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def ratio_text(first: list[float], second: list[float]) -> str:
    ratio = interval(np.divide(first, second).tolist())
    return f"{ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options, figures = parser.parse_args(), {}
    for framework in ("tf", "torch"):
        epochs = in_new_process(forecast, framework)
        print(f"{framework}: the usual pipeline's epoch over ours: {ratio_text(epochs['usual'], epochs['ours'])}")
        peaks = {window: in_new_process(peak_bytes, framework, window) for window in MEMORY_WINDOWS}
        print(f"{framework}: peak MB by window:", {window: round(peak / 1e6) for window, peak in peaks.items()})
        steps = in_new_process(swap, framework)
        print(f"{framework}: a step with the swap over one without: {ratio_text(steps['with'], steps['without'])}")
        figures[framework] = {"epoch_s": epochs, "peak_bytes": peaks, "five_steps_s": steps}
    if options.out:
        write_atomically(options.out, to_json(figures))


if __name__ == "__main__":
    main()
