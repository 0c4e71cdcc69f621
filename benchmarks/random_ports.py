"""Port random small models, give the verified files hard inputs of this script's own, and count the wrong answers.

A file may raise an error only if its port has guards. Its answer is wrong if it is off by a thousandth of the output's
scale, beyond what rounding explains: the difference between torch's float32 and float64, also on nudged inputs.
"""

import argparse
import copy
import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import harness
from benchmarks import random_blocks
from harness.errors import TwinbenchError
from harness.files import to_json, write_atomically
from harness.porting.export_tasks import FormatReader
from harness.porting.file_tasks import RunFile
from harness.porting.targets import Format, Target
from harness.results.port_report import PortReport
from harness.results.views.port import problems
from harness.workers.fork_server import fork_servers
from harness.workers.launcher import Launcher
from harness.workloads.signatures import WHOLE_MODEL, Signature, TensorSpec

_INPUTS_FOR_A_MODEL = 30
_TOLERANCE = 1e-3
_ROUNDING_MARGIN = 30


class Expected(NamedTuple):
    """What torch gives for one output."""

    values: np.ndarray
    rounding: np.ndarray


@dataclass
class Outcome:
    seed: int
    blocks: list[str]
    refusal: str | None = None
    guards: int = 0
    answers: int = 0
    errors_raised: int = 0
    wrong: str | None = None


@torch.no_grad()
def expected_of(model: torch.nn.Module, x: np.ndarray) -> list[Expected] | None:
    """Return what torch gives, or None if it refuses the input."""

    def run(model: torch.nn.Module, x: np.ndarray) -> list[np.ndarray]:
        result = model(torch.tensor(x))
        return [each.numpy() for each in (result if isinstance(result, tuple) else [result])]

    try:
        outputs = run(model, x)
    except (RuntimeError, IndexError):
        return None
    precise = copy.deepcopy(model).double()
    if x.dtype.kind == "f":
        distinct, places = np.unique(x, return_inverse=True)  # equal values get one nudge, so ties are still judged
        nudge = np.random.default_rng(0).uniform(-1e-7, 1e-7, distinct.size)[places]
        others = [run(precise, x * (1 + sign * nudge)) for sign in (0, 1, -1)]
    else:
        others = [run(precise, x)]
    # Where float32 overflows, float64 has another answer, and says nothing about rounding.
    overflows = x.dtype.kind == "f" and np.abs(x[np.isfinite(x)]).max(initial=0) > 1e15
    with np.errstate(invalid="ignore"):
        distances = [
            np.nan_to_num(np.abs(np.array(alike) - y).max(0)) for y, *alike in zip(outputs, *others, strict=True)
        ]
    return [
        Expected(y, np.minimum(far, 1e-6 * np.abs(y)) if overflows else far)
        for y, far in zip(outputs, distances, strict=True)
    ]


def is_right(found: np.ndarray, expected: Expected, ordinary_scale: float) -> bool:
    """Return whether an output is right wherever torch's is finite."""
    if found.shape != expected.values.shape:
        return False
    finite = np.isfinite(expected.values)
    rounding = expected.rounding[finite].max(initial=0)
    if found.dtype.kind != "f":
        return bool(rounding or np.array_equal(found, expected.values))
    limit = _TOLERANCE * np.abs(expected.values[finite]).max(initial=ordinary_scale) + _ROUNDING_MARGIN * float(
        rounding
    )
    return bool((np.abs(found[finite].astype(np.float64) - expected.values[finite]) <= limit).all())


def try_files(made: random_blocks.RandomModel, report: PortReport, outcome: Outcome) -> None:
    (name,) = report["inputs"]
    signature = Signature(WHOLE_MODEL, {name: TensorSpec(())}, tuple(report["outputs"]))
    scales = [float(np.abs(each.values).max()) for each in expected_of(made.model, made.example.numpy()) or ()]
    inputs = random_blocks.hard_inputs(made, outcome.seed, _INPUTS_FOR_A_MODEL)
    trials = [(x, expected) for x in inputs if (expected := expected_of(made.model, x))]
    no_source: Any = None  # only a torch file is opened through its source
    for file_format in (Format.KERAS, Format.TFLITE):
        target = Target(signature, file_format)
        reader, path = FormatReader(no_source, Path(), target), Path(report["folder"], target.name)
        with Launcher(threads=1).start(file_format.framework) as worker:
            for number, (x, expected) in enumerate(trials):
                answer = worker.call(RunFile(reader, path, signature, {name: x}))
                if isinstance(answer, dict):
                    outcome.answers += 1
                    passed = all(map(is_right, (answer[each] for each in signature.outputs), expected, scales))
                else:
                    outcome.errors_raised += 1
                    passed = bool(report["guards"])
                if not passed:
                    what = "answers wrongly" if isinstance(answer, dict) else "raises an error"
                    outcome.wrong = f"{target.name} {what} on input {number}: {x.shape}, from {x.min()} to {x.max()}"


def outcome_of(seed: int) -> Outcome:
    made = random_blocks.random_model(seed)
    outcome = Outcome(seed, made.names)
    with tempfile.TemporaryDirectory() as folder:
        try:
            report = harness.port((made.model, (made.example,)), dynamic=made.dynamic, out=folder)
        except TwinbenchError as error:
            outcome.refusal = str(error)
            return outcome
        outcome.guards = len(report["guards"])
        if report["passed"]:
            try_files(made, report, outcome)
        else:
            outcome.refusal = problems(report)[0]
    return outcome


def survey(seeds: Sequence[int]) -> list[Outcome]:
    outcomes = []
    with fork_servers():
        for seed in seeds:
            outcomes.append(outcome_of(seed))
            print(outcomes[-1], flush=True)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--models", type=int, default=300)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.models)
    shares = [seeds[first :: options.processes] for first in range(options.processes)]
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool:
        outcomes = sorted((each for share in pool.map(survey, shares) for each in share), key=lambda each: each.seed)
    figures = {
        "seeds": [seeds[0], seeds[-1]],
        "ported": sum(each.refusal is None for each in outcomes),
        "with_guards": sum(each.refusal is None and each.guards > 0 for each in outcomes),
        "answers": sum(each.answers for each in outcomes),
        "errors_raised": sum(each.errors_raised for each in outcomes),
        "wrong": {each.seed: each.wrong for each in outcomes if each.wrong},
        "refused": {each.seed: each.blocks for each in outcomes if each.refusal},
    }
    print(to_json(figures))
    if options.out:
        write_atomically(options.out, to_json(figures))


if __name__ == "__main__":
    main()
