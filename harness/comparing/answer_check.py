"""Parity for `--inference`: each arm's answers are held to the source's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from harness.measure.arm_run import ArmRun
from harness.measure.observation import Stage
from harness.model.alignment import OutputForm, formed
from harness.model.cases import standardised_pair
from harness.model.inference_job import InferenceJob
from harness.model.source import Interface, ModelSource
from harness.model.workspace import Workspace
from harness.numerics import PARITY_TOLERANCES, largest_value, relative_error
from harness.results.records import ArmParity, Parity
from harness.results.statuses import ArmStatus, Role
from harness.workloads.signatures import Tensors


@dataclass(frozen=True)
class Expected:
    """The source's outputs for each input."""

    outputs: Sequence[Tensors]
    undecided: Sequence[np.ndarray | None]
    """For each input: a mask of what rounding decides."""
    interface: Interface
    forms: tuple[Sequence[OutputForm], Sequence[OutputForm]] = ((), ())
    """For a pair: those of the source's float outputs, and of the arm's."""
    is_named: bool = True
    """Whether the arm gives its outputs under the source's names. If not, they come in the source's order."""

    @classmethod
    def of(
        cls, source: ModelSource, inputs: Sequence[Tensors], outputs: Sequence[Tensors], interface: Interface
    ) -> "Expected":
        undecided = [source.undecided(x, y, 1.0) for x, y in zip(inputs, outputs, strict=True)]
        whole = [{name: y for name, y in each.items() if name not in interface.extra_outputs} for each in outputs]
        return cls(whole, undecided, interface)

    def error(self, answers: Sequence[Tensors]) -> float:
        """Return the largest error of any output, as a share of that output's largest value."""
        errors = []
        for expected, answer, undecided in zip(self.outputs, answers, self.undecided, strict=True):
            found = [answer[name] for name in expected] if self.is_named else list(answer.values())
            sides = zip((expected.values(), found), self.forms, strict=True)
            for name, wanted, given in zip(
                expected, *(formed(list(side), forms) for side, forms in sides), strict=True
            ):
                if scaling := self.interface.scaling.get(name):
                    given, wanted = standardised_pair(given, wanted, scaling)
                given = given.reshape(wanted.shape) if given.size == wanted.size else given
                errors.append(relative_error(given, wanted, undecided, largest_value(wanted) or 1.0))
        return max(errors)


@dataclass
class AnswerCheck:
    expected: dict[str, Expected]
    """By the arm's id."""
    workspace: Workspace
    aligned: Sequence[str] = ()
    allow_different: bool = False
    stopped: dict[str, tuple[ArmStatus, str]] = field(default_factory=dict)
    """By id: the arms that have no file to run, and why."""
    _precision: str = "float32"

    def __call__(self, runs: Sequence[ArmRun]) -> None:
        for place, run in enumerate(runs):
            if run.running and run.arm.id in self.stopped:
                run.stop(*self.stopped[run.arm.id])
            if run.running:
                self.workspace.progress(f"Parity and first call: {run.arm.id}", place / len(runs))
                with run.failure_as_row():
                    self._judge(run)

    def _judge(self, run: ArmRun) -> None:
        self._precision = run.launcher.precision
        limit, row = PARITY_TOLERANCES[self._precision], run.row
        error = self.expected[row.tuned_from or row.id].error(run.answers())
        row.parity = ArmParity(error <= limit or row.role == Role.QUANTISED, {Stage.OUTPUTS: error})
        row.error = error
        if file := cast(InferenceJob, run.job).file:
            row.file_bytes = file.stat().st_size
        if not row.parity.passed:
            row.parity.stage = Stage.OUTPUTS
            row.parity.message = f"Its outputs differ from the source's by {error:.2g} (the limit is {limit:g})."
            run.fail_parity(self.allow_different)

    def summary(self) -> Parity:
        sentences = ["All arms have the source's weights, and are held to its outputs in float32.", *self.aligned]
        return Parity(tolerance=PARITY_TOLERANCES[self._precision], adjustments=sentences)
