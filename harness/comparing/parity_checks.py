"""The ways in which arms are shown to do the same work, and what a result says about that as a whole."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.measure.arm_run import ArmRun
from harness.measure.parity import Gate, adjustments, parity_tolerance
from harness.model.workspace import Workspace
from harness.results.records import ArmParity, ArmResult, Parity
from harness.results.statuses import ArmStatus, Role
from harness.workloads.job import Job
from harness.workloads.reference import Reference


@dataclass
class GateCheck:
    """Holds arms to the reference. What that gives is kept, for the arms that a search adds later."""

    job: Job
    """The one whose batches the reference takes."""
    reference: Reference | None
    precision: str
    workspace: Workspace
    aligned: Sequence[str] = ()
    allow_different: bool = False
    _gates: dict[tuple[str, str], Gate] = field(default_factory=dict)

    def __call__(self, runs: Sequence[ArmRun]) -> None:
        # The limit of a lower precision would let a wrong activation pass, so an arm must first pass in float32.
        precisions = dict.fromkeys(["float32", self.precision])
        weights = self.job.initial_weights()
        for place, run in enumerate(runs):
            job = self.job.with_settings(**run.arm.changes).for_parity()
            for precision in precisions:
                if run.running and (run.row.parity is None or run.row.parity.passed):
                    self.workspace.progress(f"Parity and first step: {run.arm.id}", place / len(runs))
                    gate = Gate(job, weights, self.reference, precision)
                    run.check(self._gates.setdefault((precision, repr(job.settings)), gate), self.allow_different)
        self.workspace.end_workers()

    def summary(self) -> Parity:
        sentences = [*adjustments(self.job, self.precision), *self.aligned]
        return Parity(tolerance=parity_tolerance(self.job, self.precision), adjustments=sentences)


@dataclass
class Decided:
    """For two factories whose likeness has been decided already, without running an arm."""

    parity: Parity
    allow_different: bool
    workspace: Workspace

    def __call__(self, runs: Sequence[ArmRun]) -> None:
        differ = bool(self.parity.differences)
        for place, run in enumerate(runs):
            if run.running and differ and not self.allow_different:
                run.stop(ArmStatus.MISMATCH, "It was not timed, since A and B differ.")
            elif run.running:
                self.workspace.progress(f"First step: {run.arm.id}", place / len(runs))
                run.start_cold()
            if run.running and not differ:
                run.row.parity = ArmParity(passed=True, errors=dict(self.parity.errors))

    def summary(self) -> Parity:
        return self.parity


def overall_parity(rows: Sequence[ArmResult], summary: Parity) -> Parity:
    """Return the summary with what the arms add to it. A quantised arm is meant to differ, and does not count."""
    judged = [row for row in rows if row.role != Role.QUANTISED]
    checked = {row.id: row.parity for row in judged if row.parity}
    errors: dict[str, float] = {}
    for outcome in checked.values():
        for stage, error in outcome.errors.items():
            errors[stage] = max(error, errors.get(stage, 0.0))
    crashed = _crashed_sides([row for row in judged if row.role != Role.PORTED])
    passed = bool(checked) and all(outcome.passed for outcome in checked.values())
    return dataclasses.replace(
        summary,
        passed=passed and not (crashed or summary.differences),
        errors=errors,
        checked=list(checked),
        crashed=crashed,
    )


def _crashed_sides(rows: Sequence[ArmResult]) -> list[str]:
    """Return the sides on which an arm failed and none ran. Lacking something, or time alone, is no crash."""
    crashed = []
    for side in dict.fromkeys(row.contender for row in rows):
        statuses = {row.status for row in rows if row.contender == side} - {ArmStatus.UNAVAILABLE}
        if ArmStatus.FAILED in statuses and statuses <= {ArmStatus.FAILED, ArmStatus.TIMEOUT}:
            crashed.append(side)
    return crashed
