"""What a comparison is about: its arms, the job of each, and how they are shown to do the same work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from harness.measure.arm_run import ArmRun
from harness.results.records import Parity
from harness.workloads.arms import Arm
from harness.workloads.job import Job


class ParityCheck(Protocol):
    def __call__(self, runs: Sequence[ArmRun]) -> None:
        """Give each run its `parity`, and stop those that must not be timed."""

    def summary(self) -> Parity:
        """Return what holds for all arms: the limit, the adjustments, and the differences between two factories."""


@dataclass(frozen=True)
class Subject:
    job: Job
    """The one that the result describes."""
    arms: Sequence[Arm]
    parity: ParityCheck
    own_jobs: Mapping[str, Job] = field(default_factory=dict)
    """By the id of each arm that has another."""
    described: Mapping[str, Any] = field(default_factory=dict)
    """What the result says about the work, besides the job's settings."""
    caveat: str = ""
    """What every verdict must add."""

    def job_of(self, arm: Arm) -> Job:
        """Return the arm's job, with the settings that the arm changes for itself."""
        return self.own_jobs.get(arm.id, self.job).with_settings(**arm.changes)
