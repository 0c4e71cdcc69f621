"""Compare the latency of our TFLite files with that of litert-torch's, for factories in a file of torch models.

litert-torch converts in an environment of its own. Both files then run in turns, in this process, on one thread. A
ratio below 1 means that ours is the faster. torch runs in that environment for our port too, so the models' own
libraries are needed only there.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import harness
from harness.files import to_json, write_atomically

_CONVERT = """
import runpy, sys, litert_torch
model, example = runpy.run_path(sys.argv[1])[sys.argv[2]]()
litert_torch.convert(model.eval(), example).export(sys.argv[3])
"""
_OPENINGS, _TURNS = 20, 12
_TURN_S = 0.01


class NotConverted(Exception):
    """litert-torch wrote no file. The message says why."""


class Figures(TypedDict):
    """One model's results. The tables have the keys `twinbench` and `litert_torch`."""

    ratio: float
    over_before: NotRequired[float]
    """Our latency over that of the file which the checkout `--before` writes."""
    latency_s: dict[str, float]
    bytes: dict[str, int]


def convert_with_twinbench(options: argparse.Namespace, name: str, folder: Path) -> Path:
    """Return our file for the factory `name`. One that is already in the folder is kept."""
    path = folder / name / "model.tflite"
    if not path.exists():
        report = harness.port(
            f"{options.models}:{name}", to="tflite", python={"torch": options.python}, out=path.parent
        )
        if not report["passed"]:
            raise SystemExit(f"{name} does not port.")
    return path


def convert_with_earlier_checkout(options: argparse.Namespace, name: str, folder: Path) -> Path:
    path = folder / f"{name}.before" / "model.tflite"
    if not path.exists():
        arguments = [f"{options.models.resolve()}:{name}", "--to", "tflite", "--out", str(path.parent.resolve())]
        command = [sys.executable, "-m", "harness", "port", *arguments, "--python", f"torch={options.python}"]
        subprocess.run(command, cwd=options.before, check=True, capture_output=True)
    return path


def convert_with_litert_torch(options: argparse.Namespace, name: str, folder: Path) -> Path:
    """Return litert-torch's file for the factory `name`. One that is already in the folder is kept."""
    path = folder / f"{name}.litert-torch.tflite"
    if not path.exists():
        command = [options.python, "-B", "-c", _CONVERT, options.models, name, path]
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=options.timeout)
        except subprocess.TimeoutExpired:
            raise NotConverted(f"not converted within {options.timeout} s") from None
        except subprocess.CalledProcessError:
            raise NotConverted("not converted") from None
    return path


def warm_interpreter(path: Path) -> Interpreter:
    """Return an interpreter for the file, which has random inputs and has run once."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        values = np.random.default_rng(0).standard_normal(each["shape"])
        if each["dtype"] != np.float32:
            values = np.abs(values)  # they may be indices
        interpreter.set_tensor(each["index"], values.astype(each["dtype"]))
    interpreter.invoke()
    return interpreter


def time_turn(interpreter: Interpreter) -> float:
    """Call the model for one turn, and return the mean time of a call."""
    calls = 0
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _TURN_S:
        interpreter.invoke()
        calls += 1
    return elapsed / calls


def time_in_turns(first: Path, second: Path) -> np.ndarray:
    """Return the times by opening, turn and file. The files alternate, so that both meet the same state of the machine.

    They are opened several times, in either order: a small file runs up to a tenth more slowly if it is opened first.
    """
    times = np.zeros((_OPENINGS, _TURNS, 2))
    for opening in range(_OPENINGS):
        interpreters = {at: warm_interpreter((first, second)[at]) for at in (opening % 2, 1 - opening % 2)}
        for turn in range(_TURNS):
            for at in (turn % 2, 1 - turn % 2):
                times[opening, turn, at] = time_turn(interpreters[at])
        del interpreters
    return times


def _ratio(times: np.ndarray) -> float:
    return statistics.geometric_mean(np.median(times[..., 0] / times[..., 1], 1).tolist())


def typical_ratio(first: Path, second: Path) -> float:
    return _ratio(time_in_turns(first, second))


def measure(our_file: Path, their_file: Path) -> Figures:
    times = time_in_turns(our_file, their_file)
    our_latency, their_latency = np.median(times, (0, 1)).tolist()
    return {
        "ratio": _ratio(times),
        "latency_s": {"twinbench": our_latency, "litert_torch": their_latency},
        "bytes": {"twinbench": our_file.stat().st_size, "litert_torch": their_file.stat().st_size},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a Python file of factories")
    parser.add_argument("factories", nargs="+")
    parser.add_argument("--python", required=True, help="an interpreter that has litert-torch")
    parser.add_argument("--files", type=Path, help="a folder to keep the converted files in")
    parser.add_argument("--before", type=Path, help="an earlier checkout, whose files ours are timed against too")
    parser.add_argument("--timeout", type=int, default=1200)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    rows: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if options.files is None else options.files
        for name in options.factories:
            ours = convert_with_twinbench(options, name, folder)
            try:
                rows[name] = measure(ours, convert_with_litert_torch(options, name, folder))
            except NotConverted as reason:
                rows[name] = {"litert_torch": str(reason)}
            if options.before:
                rows[name]["over_before"] = typical_ratio(ours, convert_with_earlier_checkout(options, name, folder))
            print(name, rows[name], flush=True)
    if ratios := [row["ratio"] for row in rows.values() if "ratio" in row]:
        print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.3f}.")
    if options.out:
        write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    main()
