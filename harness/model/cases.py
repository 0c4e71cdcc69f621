"""The inputs on which a user's ported model is run, with the source's outputs, and judging a file by them."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.errors import InputError, listed
from harness.model.inputs import Axes, Run, attempt, fresh, resized, size_of
from harness.porting.verifying import QUANTISED_LIMIT, TOLERANCE, Judgement
from harness.workloads.description import Tensors

EXAMPLE, REPEATED, GIVEN = "the example", "the example again", "your data"
DEEP_TOLERANCE, DEEP_PARAMETERS, DEEP_TENSORS = 1e-4, 1_000_000, 60
Sizes = dict[str, list[int]]
"""By axis."""
Outputs = dict[str, Tensors]
"""By case."""


@dataclass(frozen=True)
class Case:
    inputs: Tensors
    outputs: Tensors
    changed: list[str]
    """The axes whose size is not the example's."""


Cases = dict[str, Case]


def tolerance_for(parameters: int, tensors: int) -> float:
    """Rounding adds up over the layers of a deep network."""
    return DEEP_TOLERANCE if parameters >= DEEP_PARAMETERS or tensors >= DEEP_TENSORS else TOLERANCE


def make_cases(run: Run, example: Tensors, axes: Axes, given: list[Tensors], sizes: Sizes | None = None) -> Cases:
    """`sizes` are tried besides the usual ones. Inputs that the source refuses, or makes NaN of, are left out."""
    expected = run(example)
    if not all(np.isfinite(output).any() for output in expected.values() if output.size):
        raise InputError("The model gives only NaN or infinity on its example. Check its weights and the example.")
    again = run(example)
    if not all(np.allclose(again[name], output, 1e-4, 1e-6, equal_nan=True) for name, output in expected.items()):
        raise InputError(
            "In inference mode the model gives other outputs on each call, so no port of it can be verified. "
            "It draws random numbers (F.dropout needs training=self.training), or keeps state between calls."
        )
    cases, finite = {EXAMPLE: Case(example, expected, [])}, _finite(expected)
    trials = {f"{GIVEN}, part {at}": inputs for at, inputs in enumerate(given, 1)}
    trials.update(_drawn(example, axes, sizes or {}))
    for name, inputs in trials.items():
        outputs = attempt(run, inputs)
        if outputs is not None and outputs.keys() == expected.keys() and _finite(outputs) >= finite:
            changed = [axis for axis, places in axes.items() if size_of(inputs, places) != size_of(example, places)]
            cases[name] = Case(inputs, outputs, changed)
    return cases | {REPEATED: cases[EXAMPLE]}


def _drawn(example: Tensors, axes: Axes, sizes: Sizes) -> Iterator[tuple[str, Tensors]]:
    generator = np.random.default_rng(6)
    yield from ((f"random input {number}", fresh(example, generator, number > 1)) for number in (1, 2, 3))
    together = {}
    for axis, places in axes.items():
        size = size_of(example, places)
        others = (1, 2, 7) if axis == "batch" else (2 * size, size + 1, size // 2 + 1, size // 2, 1)
        for other in dict.fromkeys(other for other in (*others, *sizes.get(axis, ())) if other not in (0, size)):
            yield f"{axis} {other}", fresh(resized(example, axes, {axis: other}), generator)
        together[axis] = size + 2 if axis == "batch" else size + size // 2
    if len(axes) > 1:
        yield "all free axes changed", fresh(resized(example, axes, together), generator, bold=True)


def _finite(outputs: Tensors) -> bool:
    return all(np.isfinite(output).all() for output in outputs.values())


def within(cases: Cases, free: Collection[str]) -> Cases:
    return {name: case for name, case in cases.items() if set(case.changed) <= set(free)}


def save_groups(path: Path, groups: dict[str, Tensors]) -> None:
    names = json.dumps({group: list(tensors) for group, tensors in groups.items()})
    np.savez(path, np.array(names), *(array for tensors in groups.values() for array in tensors.values()))


def load_groups(path: Path) -> dict[str, Tensors]:
    with np.load(path) as stored:
        arrays = (stored[f"arr_{number}"] for number in range(len(stored)))
        return {group: {name: next(arrays) for name in names} for group, names in json.loads(str(next(arrays))).items()}


def save_cases(folder: Path, cases: Cases) -> None:
    save_groups(folder / "inputs.npz", {name: case.inputs for name, case in cases.items()})
    save_groups(folder / "expected.npz", {name: case.outputs for name, case in cases.items()})
    (folder / "changed.json").write_text(json.dumps({name: case.changed for name, case in cases.items()}))


def load_cases(folder: Path) -> Cases:
    inputs, outputs = load_groups(folder / "inputs.npz"), load_groups(folder / "expected.npz")
    changed = json.loads((folder / "changed.json").read_text())
    return {name: Case(inputs[name], outputs[name], changed[name]) for name in inputs}


def difference(found: np.ndarray, expected: np.ndarray, scale: float | None = None) -> float:
    """As a share of the largest finite value. Infinities and NaN must match; whole numbers must be equal."""
    if found.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float((found != expected).any())
    finite = np.isfinite(expected)
    if not (np.array_equal(found[~finite], expected[~finite], equal_nan=True) and np.isfinite(found[finite]).all()):
        return math.inf
    largest = float(np.abs(found[finite].astype(np.float64) - expected[finite]).max(initial=0))
    return largest / (scale or _scale(expected) or 1)


def _scale(values: np.ndarray) -> float:
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))


def judge(cases: Cases, found: Outputs, tolerance: float) -> Judgement:
    """Each output against its own scale, so that a large one cannot hide the others."""
    scales = {name: max(_scale(case.outputs[name]) for case in cases.values()) for name in cases[EXAMPLE].outputs}
    worst, problem = 0.0, None
    for title, case in cases.items():
        for name, expected in case.outputs.items():
            output = found[title][name]
            if output.shape != expected.shape:
                return Judgement(
                    math.inf, f"On {title}, {name} has the shape {output.shape}, not {expected.shape}.{_cure(case)}"
                )
            worst = max(worst, error := difference(output, expected, scales[name]))
            if problem is None and error > tolerance:
                problem = f"On {title}, {name} differs from the source by {error:.2g} (the limit is {tolerance:g})."
                problem += _cure(case)
    return Judgement(worst, problem)


def _cure(case: Case) -> str:
    """The example's own sizes come first, and have passed."""
    if not case.changed:
        return ""
    return f" If the model branches on the size of {listed(case.changed)}, remove the branch, or do not free that axis."


def judge_quantised(cases: Cases, found: Outputs) -> Judgement:
    """The worst output's root mean square error, as a share of its root mean square."""
    errors = [0.0]
    for name in (name for name, output in cases[EXAMPLE].outputs.items() if output.dtype.kind == "f"):
        ours = np.concatenate([found[title][name].ravel() for title in cases])
        theirs = np.concatenate([case.outputs[name].ravel() for case in cases.values()])
        if ours.shape != theirs.shape or difference(found[REPEATED][name], found[EXAMPLE][name]) > TOLERANCE:
            return Judgement(math.inf, "Once quantised, it gives the wrong shape, or other outputs on a later call.")
        kept = np.isfinite(theirs)
        errors.append(float(np.linalg.norm(ours[kept] - theirs[kept]) / (np.linalg.norm(theirs[kept]) or 1)))
    error = float(np.max(errors))
    problem = f"Quantising changes its output by {error:.0%}. Choose a gentler --quantize, or none."
    return Judgement(error, None if error <= QUANTISED_LIMIT else problem)
