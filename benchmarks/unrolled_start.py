"""The doctor's prediction of an unrolled Keras model's start, beside the real start. That takes many minutes."""

import argparse
import importlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import harness
from harness.model.file_factory import FileFactory
from harness.workers.launcher import Launcher
from harness.workers.task import Context, Task


@dataclass(frozen=True)
class TimeFirstFit(Task[float]):
    """Time the first step of a plain `fit`."""

    factory: FileFactory

    def run(self, context: Context) -> float:
        model, (x,) = self.factory.call()
        model.compile("adam", "mse")
        started = time.perf_counter()
        model.fit(x, x, batch_size=len(x), verbose=0)
        return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("factory", nargs="?", default="examples/keras_models.py:unrolled_loop")
    factory, started = parser.parse_args().factory, time.monotonic()
    (figures,) = (each["figures"] for each in harness.diagnose(factory)["findings"] if each["check"] == "unrolled-loop")
    print(
        f"In {time.monotonic() - started:.0f} s the doctor predicted {figures['predicted_start_s']:.0f} s from "
        f"{figures['start_s']}",
        flush=True,
    )
    # A worker must be able to import a task's class, and cannot import this script as `__main__`.
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    task = importlib.import_module(Path(__file__).stem).TimeFirstFit(FileFactory.parse(factory))
    real = Launcher().call("tf", task)
    print(f"At {figures['length']:,} frames the real start took {real:.0f} s")


if __name__ == "__main__":
    main()
