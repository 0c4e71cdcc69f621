"""A whole comparison of one prepared job: parity, timing and verdicts."""

import dataclasses
import json
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import save_file

from harness.errors import InputError
from harness.measure.arm_run import ArmRun
from harness.measure.environment import describe_environment
from harness.measure.parity import ADAM_ADJUSTMENT, Gate, initial_weights, parity_job
from harness.measure.schedule import Schedule
from harness.measure.time_to_target import check_target, race
from harness.measure.verdict import verdicts
from harness.progress import Progress
from harness.results.records import ArmResult, Parity, Result
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workloads.arms import SAME_WORK_SETTINGS, Arm
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.preparation import check_memory
from harness.workloads.reference import Reference

PROFILES_FOLDER = "profiles"


@dataclass(frozen=True)
class Comparison:
    """Making one checks it, so that nothing runs before all is known to be possible."""

    job: Job
    arms: Sequence[Arm]
    launcher: Launcher
    schedule: Schedule
    target_loss: float | None = None
    max_epochs: int = 50
    profile: bool = False
    reference: Reference | None = None
    """In the place of the workload's own."""

    def __post_init__(self) -> None:
        for arm in self.arms:
            _job_of(arm, self.job)
        if self.target_loss is not None:
            check_target(self.job, self.target_loss, self.max_epochs)
        if self.launcher.precision != "float32" and not isinstance(self.job.workload, TrainableWorkload):
            raise InputError(f"'{self.job.workload.name}' has no model, so leave out --precision.")

    def run(self, folder: Path, progress: Progress) -> Result:
        """An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set."""
        job, launcher = self.job, dataclasses.replace(self.launcher, log=folder / LOG_FILE)
        weights, weights_file = initial_weights(job), job.folder / "weights.safetensors"
        save_file(weights, weights_file)
        # Compiler caches have a short path, because it also holds the sockets of DataLoader workers.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
            arm_runs = []
            for number, arm in enumerate(self.arms):
                own, cache = _job_of(arm, job), Path(caches, str(number))
                arm_runs.append(ArmRun(arm, own, launcher, weights_file, cache, _row(arm, own, job)))
            result = Result(
                workload=job.workload.describe(job.settings),
                data=job.examples.description,
                settings={
                    "device": launcher.device,
                    "threads": launcher.thread_count,
                    "precision": launcher.precision,
                    "timeout": launcher.timeout,
                    **dataclasses.asdict(self.schedule),
                },
                arms=[arm_run.row for arm_run in arm_runs],
                folder=str(folder),
            )
            try:
                self._check_parity(arm_runs, weights, progress)
                self._measure(arm_runs, result, progress)
            except KeyboardInterrupt:
                result.interrupted = True
        _conclude(result, arm_runs, job)
        return result

    def _check_parity(self, arm_runs: Sequence[ArmRun], weights: Tensors, progress: Progress) -> None:
        """The limit of a lower precision would let a wrong activation pass, so an arm must first pass in float32."""
        gates: dict[str, Gate] = {}
        for place, arm_run in enumerate(arm_runs):
            for precision in dict.fromkeys(["float32", self.launcher.precision]):
                if arm_run.running:
                    progress(f"Parity and first step: {arm_run.arm.id}", place / len(arm_runs))
                    gate = Gate(parity_job(arm_run.job), weights, precision, self.reference)
                    arm_run.check(gates.setdefault(json.dumps([precision, gate.job.to_dict()]), gate))

    def _measure(self, arm_runs: Sequence[ArmRun], result: Result, progress: Progress) -> None:
        started = time.monotonic()
        self.schedule.run(arm_runs, self.job.settings.seed, progress)
        result.measuring_s = time.monotonic() - started
        measured = [arm_run for arm_run in arm_runs if arm_run.running]
        if self.target_loss is not None:
            result.settings |= {"target_loss": self.target_loss, "max_epochs": self.max_epochs}
            for arm_run in measured:
                progress(f"Training to the target: {arm_run.arm.id}", None)
                arm_run.row.time_to_target = race(arm_run, self.target_loss, self.max_epochs)
        for arm_run in measured if self.profile else ():
            progress(f"Profiling: {arm_run.arm.id}", None)
            arm_run.profile(Path(result.folder, PROFILES_FOLDER))


def _job_of(arm: Arm, job: Job) -> Job:
    own = job.with_settings(**arm.changes)
    check_memory(own.workload, own.settings, synthetic=False)
    _ = own.plan, own.augmentation  # wrong settings of one arm are refused before anything runs
    return own


def _row(arm: Arm, own: Job, job: Job) -> ArmResult:
    changes = {name: getattr(own.settings, name) for name in arm.changes}
    differing = {name for name, value in changes.items() if value != getattr(job.settings, name)}
    row = ArmResult(arm.id, arm.name, arm.role, settings=changes, same_work=differing <= set(SAME_WORK_SETTINGS))
    if reason := arm.lacking(job.workload):
        row.status, row.reason = "unavailable", reason
    return row


def _conclude(result: Result, arm_runs: Sequence[ArmRun], job: Job) -> None:
    for arm_run in arm_runs:
        arm_run.summarise()
        if arm_run.running and result.interrupted:
            arm_run.row.reason = f"Stopped by the user after {len(arm_run.row.samples)} sample(s)."
        elif arm_run.running:
            arm_run.row.status = "ok"
    checked = [row.parity for row in result.arms if row.parity]
    result.parity = Parity(
        passed=bool(checked) and all(outcome.passed for outcome in checked),
        tolerance=Gate(job, {}, result.settings["precision"]).tolerance,
        errors={
            stage: max(outcome.errors[stage] for outcome in checked) for stage in (checked[0].errors if checked else ())
        },
        checked=[row.id for row in result.arms if row.parity],
        adjustments=_adjustments(job)
        + ["Each arm passed in float32 first."] * (result.settings["precision"] != "float32"),
    )
    result.verdicts = verdicts(result.arms, job.workload.caveat)
    result.environment = describe_environment({each.arm.framework: each.found for each in arm_runs if each.found})


def _adjustments(job: Job) -> list[str]:
    adjustments = ["Augmentation takes shared draws for parity, and each framework's own when timed."] * bool(
        job.augmentation
    )
    if isinstance(job.workload, TrainableWorkload):
        changes = [f"Parity is checked with {name}={value}." for name, value in job.workload.parity_changes.items()]
        adjustments += ["All arms start from the same weights.", ADAM_ADJUSTMENT, *job.workload.adjustments, *changes]
    return adjustments
