"""Judging what a ported file computed against its source."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from harness.errors import TwinbenchError
from harness.model.checkpoint import Checkpoint
from harness.numerics import relative_error
from harness.porting.cases import HELD_OUT, REPEATED, Cases
from harness.porting.targets import Target, streams
from harness.workloads.description import Tensors
from harness.workloads.reference import Pass, in_precision, reference_for

TOLERANCE = 1e-5
# Quantising is meant to cost something. Past this, the file no longer resembles its source.
QUANTISED_LIMIT = 0.5


@dataclass(frozen=True)
class Judgement:
    error: float
    problem: str | None = None


@dataclass
class Judge:
    """Outputs are compared in standardised units, so that a channel with large values cannot hide the others."""

    model: Checkpoint
    cases: Cases
    source: Tensors

    def scaled(self, values: np.ndarray) -> np.ndarray:
        scaling = self.model.preprocessing.scaling
        return scaling.apply(values.astype(np.float64)) if scaling else values.astype(np.float64)

    def reference(self, x: np.ndarray, trace: bool = False) -> Pass:
        workload, settings = self.model.workload, self.model.settings
        batch = {"x": self.scaled(x), **workload.blank_labels(settings, len(x))}
        return reference_for(workload).run(
            settings, in_precision(self.model.state.weights, np.float64), batch, False, trace
        )

    @cached_property
    def scale(self) -> float:
        outputs = (self.scaled(self.source[f"{case}/output"]) for case in self.cases.inputs)
        return max(float(np.abs(output).max()) for output in outputs) or 1.0

    def _errors(self, found: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Less the last two bits of the raw float32, which a large offset makes coarse."""
        rounding = 2 * np.spacing(np.abs(expected))
        nearer = found + np.clip(expected - found.astype(np.float64), -rounding, rounding)
        return np.abs(self.scaled(nearer) - self.scaled(expected)) / self.scale

    @cached_property
    def undecided(self) -> Tensors:
        """For a FRAE, the frames from which rounding decides a sequence: a codebook's near-tie, or chaotic feedback."""
        if not streams(self.model):
            return {}
        masks, scaling = {}, self.model.preprocessing.scaling
        for case, x in self.cases.inputs.items():
            exact = self.reference(x)
            assert exact.undecided is not None and scaling is not None
            drifted = ~(self._errors(scaling.invert(exact.outputs), self.source[f"{case}/output"]) <= TOLERANCE / 2)
            masks[case] = np.logical_or.accumulate((exact.undecided | drifted).any(-1), 1)
        if np.concatenate([mask[:, 0] for mask in masks.values()]).mean() > 0.5:
            raise TwinbenchError(
                "The source does not compute the FRAE that its weights describe, so no port of it can be verified. "
                "Port a model whose layers are unchanged."
            )
        return masks

    def exact(self, target: Target, found: Tensors) -> Judgement:
        errors, problem = {}, None
        for case in self.cases.inputs:
            expected = self.source[f"{case}/{'index' if target.part == 'encoder' else 'output'}"]
            if found[case].shape != expected.shape:
                return Judgement(math.inf, f"On {case} it gives the shape {found[case].shape}, not {expected.shape}.")
            each = 1.0 * (found[case] != expected) if target.part == "encoder" else self._errors(found[case], expected)
            each = each[~self.undecided[case]] if self.undecided else each
            errors[case] = float(np.nan_to_num(each, nan=math.inf, posinf=math.inf).max(initial=0))
            if problem is None and errors[case] > TOLERANCE:
                size = "in its indices" if target.part == "encoder" else f"by {errors[case]:.2g} of the output's scale"
                problem = f"On {case} it differs from the source {size} (the limit is {TOLERANCE:g})."
        return Judgement(max(errors.values()), problem)

    def quantised(self, found: Tensors) -> Judgement:
        """The root mean square error, as a share of the source's root mean square."""
        expected = {case: self.source[f"{case}/output"] for case in self.cases.inputs}
        if any(found[case].shape != expected[case].shape or not np.isfinite(found[case]).all() for case in expected):
            return Judgement(math.inf, "Once quantised, its outputs have the wrong shape or are not finite.")
        ours, theirs = (
            np.concatenate([self.scaled(side[case]).ravel() for case in expected]) for side in (found, expected)
        )
        error = float(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
        if relative_error(found[REPEATED], next(iter(found.values()))) > TOLERANCE:
            return Judgement(error, "Once quantised, it gives another output for the same input on a later call.")
        if error > QUANTISED_LIMIT:
            return Judgement(
                error, f"Quantising changes its output by {error:.0%}. Choose a gentler --quantize, or none."
            )
        return Judgement(error)

    def cost(self, found: Tensors) -> dict[str, Any]:
        """The task's own measure on held-out examples, before and after quantising."""
        assert self.cases.held_out is not None
        batch = {**self.cases.held_out, "x": self.scaled(self.cases.held_out["x"])}
        (measure, before), (_, after) = (
            self.model.workload.quality(self.model.settings, self.scaled(outputs), batch)
            for outputs in (self.source[f"{HELD_OUT}/output"], found[HELD_OUT])
        )
        return {"measure": measure, "examples": len(batch["x"]), "before": before, "after": after}
