"""The doctor's prediction of an unrolled Keras model's start, beside the real start. That takes many minutes."""

import argparse
import os
import time
from pathlib import Path

import harness
from harness.model.factory import Factory
from harness.workers.launcher import Launcher
from harness.workers.task_loop import Context


def real_start(context: Context, factory: str) -> float:
    """Inside a worker: the first step of a plain `fit`."""
    model, (x,) = Factory.parse(factory).call()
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
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1])  # so that the worker finds this file
    real = Launcher().call("tf", "benchmarks.unrolled_start:real_start", {"factory": factory}).answer
    print(f"At {figures['length']:,} frames the real start took {real:.0f} s")


if __name__ == "__main__":
    main()
