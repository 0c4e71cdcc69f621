"""The stages of a comparison. `prepare` finds its subject; `run` does the measuring."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import save_file

from harness.comparing.parity_checks import overall_parity
from harness.comparing.request import Request
from harness.comparing.subject import Subject
from harness.comparing.subjects import subject_of
from harness.comparing.tuning import tune
from harness.errors import InputError, listed
from harness.interrupts import uninterrupted
from harness.measure.arm_run import ArmRun, import_frameworks
from harness.measure.environment import describe_environment
from harness.measure.explain import check_explainable, explain
from harness.measure.time_to_target import check_target, time_to_target
from harness.measure.verdict import verdicts
from harness.model.workspace import Workspace, open_workspace
from harness.progress import Progress, silent
from harness.results.descriptions import ComparisonSettings
from harness.results.records import ArmResult, Result
from harness.results.statuses import ArmStatus, Role
from harness.results.storage import save_result
from harness.scratch import scratch_folder
from harness.workers import awake
from harness.workloads.arms import SAME_WORK_SETTINGS, Arm
from harness.workloads.job import Job
from harness.workloads.preparation import check_memory
from harness.workloads.recorded_job import RecordedJob

PROFILES_FOLDER = "profiles"
_WEIGHTS_FILE = "weights.safetensors"
_NOT_THE_SAME_WORK = "A and B do NOT do the same work, so this says nothing about their frameworks."


@dataclass(frozen=True)
class Comparison:
    """A request that has been checked whole, with its data in place."""

    request: Request
    subject: Subject
    workspace: Workspace

    @property
    def job(self) -> Job:
        return self.subject.job


@contextlib.contextmanager
def prepare(request: Request, progress: Progress = silent) -> Iterator[Comparison]:
    """Check everything and read the data, so that nothing is measured before all is known to be possible."""
    # Capturing a model and running its reference happen on the CPU, whatever is timed.
    launcher = dataclasses.replace(request.launcher(), device="cpu", precision="float32")
    request.schedule()
    with open_workspace(launcher, progress) as workspace:
        subject = subject_of(request, workspace)
        job = subject.job
        for arm in subject.arms:
            _check_arm(arm, subject)
        if request.target_loss is not None:
            for each in (job, *subject.own_jobs.values()):
                check_target(each, request.target_loss, request.max_epochs)
        if request.explain:
            check_explainable(job, subject.arms, request.device)
        if request.precision != "float32" and not job.has_model:
            raise InputError(f"'{job.workload.name}' has no model, so leave out --precision.")
        yield Comparison(request, subject, workspace)


def _check_arm(arm: Arm, subject: Subject) -> None:
    """Refuse the settings that an arm changes for itself, if they cannot work."""
    own = subject.job_of(arm)
    if isinstance(own, RecordedJob) and (fixed := arm.changes.keys() - {"learning_rate"}):
        raise InputError(f"Your data decides {listed(sorted(fixed))}, so {arm.id} cannot change that for itself.")
    check_memory(own.workload, own.settings)
    own.check()


def run(comparison: Comparison, folder: Path, steps: int | None = None) -> Result:
    """Prove parity, search for better switches, time the rounds, and store the verdicts with a report for `steps`.

    An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set.
    """
    check_parity = comparison.subject.parity
    with arm_runs(comparison, folder) as runs:
        result = _empty_result(comparison, runs, folder)
        try:
            comparison.workspace.progress("Importing the frameworks", None)
            import_frameworks(runs)
            check_parity(runs)
            if comparison.request.tune:
                tune(runs, result, check_parity, comparison.workspace.progress)
            _time_rounds(comparison, runs, result)
            _measure_extras(comparison, runs, folder)
        except KeyboardInterrupt:
            result.interrupted = True
        with uninterrupted():
            _conclude(comparison, runs, result)
            save_result(result, steps)
    return result


@contextlib.contextmanager
def arm_runs(comparison: Comparison, folder: Path) -> Iterator[list[ArmRun]]:
    """Yield a run for each arm, with its job's first weights and an empty compiler cache."""
    subject = comparison.subject
    launcher = comparison.request.launcher().logging_to(folder)
    for job in {job.folder: job for job in (subject.job, *subject.own_jobs.values())}.values():
        save_file(job.initial_weights(), job.folder / _WEIGHTS_FILE)
    # The caches have a short path, because it also holds the sockets of DataLoader workers.
    with scratch_folder(short=True) as caches:
        runs = []
        for number, arm in enumerate(subject.arms):
            job, cache = subject.job_of(arm), caches / str(number)
            runs.append(
                ArmRun(arm, job, launcher, job.folder / _WEIGHTS_FILE, cache, _empty_row(arm, job, subject.job))
            )
        yield runs


def _empty_row(arm: Arm, own: Job, job: Job) -> ArmResult:
    changes = {name: getattr(own.settings, name) for name in arm.changes}
    differing = {name for name, value in changes.items() if value != getattr(job.settings, name)}
    same_work = differing <= set(SAME_WORK_SETTINGS)
    row = ArmResult(arm.id, arm.name, Role(arm.role), settings=changes, same_work=same_work, side=arm.side or None)
    if reason := arm.why_lacking(own.workload):
        row.status = ArmStatus.UNAVAILABLE
        row.reason = reason
    return row


def _empty_result(comparison: Comparison, runs: Sequence[ArmRun], folder: Path) -> Result:
    request, job, schedule = comparison.request, comparison.job, comparison.request.schedule()
    settings = ComparisonSettings(
        device=request.device,
        threads=request.launcher().thread_count,
        precision=request.precision,
        timeout=request.timeout,
        rounds=schedule.rounds,
        budget=schedule.budget,
        sample_s=schedule.sample_s,
    )
    if request.target_loss is not None:
        settings["target_loss"] = request.target_loss
        settings["max_epochs"] = request.max_epochs
    return Result(
        workload={**job.workload.describe(job.settings), **comparison.subject.described},
        data=job.data_description,
        settings=settings,
        arms=[run.row for run in runs],
        folder=str(folder),
        environment=describe_environment({}, request.launcher()),
        command=request.command(),
        inference=request.inference,
    )


def _time_rounds(comparison: Comparison, runs: Sequence[ArmRun], result: Result) -> None:
    started = awake.now()
    searched_s = result.tuning.seconds if result.tuning else 0.0
    comparison.request.schedule().run(runs, comparison.job.settings.seed, comparison.workspace.progress, searched_s)
    result.measuring_s = awake.now() - started


def _measure_extras(comparison: Comparison, runs: Sequence[ArmRun], folder: Path) -> None:
    """Train to the target loss, explain and profile, if that was asked for."""
    request, progress = comparison.request, comparison.workspace.progress
    timed = [run for run in runs if run.running]
    if request.target_loss is not None:
        for run in timed:
            progress(f"Training to the target: {run.arm.id}", None)
            run.row.time_to_target = time_to_target(run, request.target_loss, request.max_epochs)
    if request.explain:
        explain(timed, progress)
    if request.profile:
        for run in timed:
            progress(f"Profiling: {run.arm.id}", None)
            run.profile(folder / PROFILES_FOLDER)


def _conclude(comparison: Comparison, runs: Sequence[ArmRun], result: Result) -> None:
    for run in runs:
        run.summarise()
        if run.running and result.interrupted:
            run.row.reason = f"Stopped by the user after {len(run.row.samples)} sample(s)."
        elif run.running:
            run.row.status = ArmStatus.OK
    request, subject = comparison.request, comparison.subject
    result.parity = overall_parity(result.arms, subject.parity.summary())
    differ = result.parity.differences or any(row.parity and not row.parity.passed for row in result.arms)
    result.same_work = not (request.allow_different and differ)
    result.caveat = subject.caveat if result.same_work else _NOT_THE_SAME_WORK
    result.verdicts = verdicts(result.arms, result.caveat, request.inference)
    found = {run.arm.framework: run.framework_info for run in runs if run.framework_info and not run.row.tuned_from}
    result.environment = describe_environment(found, request.launcher())
