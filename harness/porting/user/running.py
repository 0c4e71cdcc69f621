"""Inside a worker: a ported file of a user's model on its cases."""

from collections.abc import Sequence
from pathlib import Path

from harness.model.cases import EXAMPLE, difference, load_cases, load_groups, save_groups
from harness.model.inputs import attempt
from harness.porting.contract import Opened
from harness.porting.runtimes import open_onnx, open_tflite
from harness.porting.tasks import latency
from harness.porting.verifying import QUANTISED_LIMIT
from harness.workers.task_loop import Context


def run_cases(opened: Opened, work: Path, cases: Sequence[str]) -> float:
    """Every case in turn through one opened file, so that state left from an earlier call shows. Returns a latency."""
    inputs = load_groups(work / "inputs.npz")
    save_groups(work / "found.npz", {case: opened(**inputs[case]) for case in cases})
    return latency(opened, inputs[EXAMPLE])


def run_converted(context: Context, work: str, file: str, cases: list[str]) -> float:
    return run_cases((open_tflite if file.endswith(".tflite") else open_onnx)(Path(work, file)), Path(work), cases)


def misleads(context: Context, work: str, file: str, cases: list[str]) -> bool:
    """Whether a file of fixed shape gives a wrong answer, instead of none, for one of these other shapes."""
    for case in map(load_cases(Path(work)).__getitem__, cases):
        found = attempt(lambda inputs: open_tflite(Path(work, file))(**inputs), case.inputs)
        if found and any(
            difference(found[name], output) > QUANTISED_LIMIT / 100 for name, output in case.outputs.items()
        ):
            return True
    return False
