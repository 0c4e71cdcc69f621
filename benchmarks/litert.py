"""The latency of our TFLite files over that of litert-torch's, for each factory of a file of torch models.

litert-torch converts in an environment of its own. Both files then run in turns, in one interpreter, on one thread.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import harness
from harness.files import to_json, write_atomically

_CONVERT = """
import runpy, sys, litert_torch
model, example = runpy.run_path(sys.argv[1])[sys.argv[2]]()
litert_torch.convert(model.eval(), example).export(sys.argv[3])
"""
_TURNS, _TURN_S = 60, 0.01


def convert_both(options: argparse.Namespace, name: str, folder: Path) -> list[Path] | str:
    """Files that are already in the folder are kept. Returns why, if litert-torch wrote none."""
    ours, theirs = folder / name / "model.tflite", folder / f"{name}.litert-torch.tflite"
    if not ours.exists() and not harness.port(f"{options.models}:{name}", to="tflite", out=ours.parent)["passed"]:
        raise SystemExit(f"{name} does not port.")
    try:
        if not theirs.exists():
            command = [options.python, "-B", "-c", _CONVERT, options.models, name, theirs]
            subprocess.run(command, check=True, capture_output=True, timeout=options.timeout)
    except subprocess.SubprocessError as error:
        return (
            f"not converted within {options.timeout} s"
            if isinstance(error, subprocess.TimeoutExpired)
            else "not converted"
        )
    return [ours, theirs]


def opened(path: Path) -> Interpreter:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        values = np.random.default_rng(0).standard_normal(each["shape"])
        interpreter.set_tensor(
            each["index"], (values if each["dtype"] == np.float32 else np.abs(values)).astype(each["dtype"])
        )
    interpreter.invoke()
    return interpreter


def turn(interpreter: Interpreter) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _TURN_S:
        interpreter.invoke()
        calls += 1
    return elapsed / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a Python file of factories")
    parser.add_argument("factories", nargs="+")
    parser.add_argument("--python", required=True, help="an interpreter that has litert-torch")
    parser.add_argument("--files", type=Path, help="a folder to keep the converted files in")
    parser.add_argument("--timeout", type=int, default=1200)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options, rows = parser.parse_args(), dict[str, dict[str, object]]()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.factories:
            files = convert_both(options, name, options.files or Path(scratch))
            if isinstance(files, str):
                rows[name] = {"litert_torch": files}
            else:
                interpreters = [opened(path) for path in files]
                turns = [[turn(each) for each in interpreters] for _ in range(_TURNS)]
                rows[name] = {
                    "ratio": statistics.median(ours / theirs for ours, theirs in turns),
                    "latency_s": dict(zip(("twinbench", "litert_torch"), np.median(turns, 0).tolist(), strict=True)),
                    "bytes": dict(
                        zip(("twinbench", "litert_torch"), (path.stat().st_size for path in files), strict=True)
                    ),
                }
            print(name, rows[name], flush=True)
    if options.out:
        write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    main()
