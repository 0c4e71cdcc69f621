"""The stages of a comparison. `prepare` finds the source and its job; `run` does the measuring."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import save_file

from harness.comparing.request import Request
from harness.comparing.tuning import tune
from harness.errors import InputError
from harness.frameworks import FRAMEWORKS
from harness.measure.arm_run import ArmRun, import_frameworks
from harness.measure.environment import describe_environment
from harness.measure.explain import check_explainable, explain
from harness.measure.parity import Gate, adjustments, parity_tolerance
from harness.measure.time_to_target import check_target, time_to_target
from harness.measure.verdict import verdicts
from harness.model.sources import source_to_compare
from harness.model.workspace import Workspace, open_workspace
from harness.progress import Progress, silent
from harness.results.descriptions import ComparisonSettings
from harness.results.records import ArmResult, Parity, Result
from harness.results.statuses import ArmStatus, Role
from harness.workers import awake
from harness.workloads.arms import SAME_WORK_SETTINGS, Arm, choose_arms
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from harness.workloads.preparation import check_memory
from harness.workloads.reference import Reference

PROFILES_FOLDER = "profiles"


@dataclass(frozen=True)
class Comparison:
    """A request that has been checked whole, with its data in place."""

    request: Request
    job: Job
    reference: Reference | None
    arms: Sequence[Arm]
    workspace: Workspace


@contextlib.contextmanager
def prepare(request: Request, progress: Progress = silent) -> Iterator[Comparison]:
    """Check everything and read the data, so that nothing is measured before all is known to be possible."""
    # Capturing a model and running its reference happen on the CPU, whatever is timed.
    launcher = dataclasses.replace(request.launcher(), device="cpu", precision="float32")
    request.schedule()
    with open_workspace(launcher, progress) as workspace:
        source = source_to_compare(request.workload, request.framework, workspace)
        arms = choose_arms(source.family, request.arms, request.device)
        job, reference = source.job(request.job_request(), workspace)
        if request.arms is None and job.workload.extra_arms:
            arms += choose_arms(source.family, job.workload.extra_arms)
            arms.sort(key=lambda arm: list(FRAMEWORKS).index(arm.framework))
        for arm in arms:
            _job_of(arm, job)
        if request.target_loss is not None:
            check_target(job, request.target_loss, request.max_epochs)
        if request.explain:
            check_explainable(job, arms, request.device)
        if request.precision != "float32" and not job.trains:
            raise InputError(f"'{job.workload.name}' has no model, so leave out --precision.")
        yield Comparison(request, job, reference, arms, workspace)


def run(comparison: Comparison, folder: Path) -> Result:
    """Prove parity, search for better switches, time the rounds, and give the verdicts.

    An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set.
    """
    weights = comparison.job.initial_weights()
    with arm_runs(comparison, weights, folder) as runs:
        result = _empty_result(comparison, runs, folder)
        try:
            comparison.workspace.progress("Importing the frameworks", None)
            import_frameworks(runs)
            check_parity = _ParityCheck(comparison, weights)
            check_parity(runs)
            if comparison.request.tune:
                tune(runs, result, check_parity, comparison.workspace.progress)
            _time_rounds(comparison, runs, result)
            _measure_extras(comparison, runs, folder)
        except KeyboardInterrupt:
            result.interrupted = True
    _conclude(comparison, runs, result)
    return result


@contextlib.contextmanager
def arm_runs(comparison: Comparison, weights: Tensors, folder: Path) -> Iterator[list[ArmRun]]:
    """Yield a run for each arm, all starting from these weights, each with an empty compiler cache."""
    job = comparison.job
    launcher = comparison.request.launcher().logging_to(folder)
    weights_file = job.folder / "weights.safetensors"
    save_file(weights, weights_file)
    # The caches have a short path, because it also holds the sockets of DataLoader workers.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        runs = []
        for number, arm in enumerate(comparison.arms):
            own_job = _job_of(arm, job)
            cache = Path(caches, str(number))
            runs.append(ArmRun(arm, own_job, launcher, weights_file, cache, _empty_row(arm, own_job, job)))
        yield runs


def _job_of(arm: Arm, job: Job) -> Job:
    """Return the job with the arm's own settings, or refuse them."""
    own = job.with_settings(**arm.changes)
    check_memory(own.workload, own.settings)
    own.check()
    return own


def _empty_row(arm: Arm, own: Job, job: Job) -> ArmResult:
    changes = {name: getattr(own.settings, name) for name in arm.changes}
    differing = {name for name, value in changes.items() if value != getattr(job.settings, name)}
    row = ArmResult(arm.id, arm.name, Role(arm.role), settings=changes, same_work=differing <= set(SAME_WORK_SETTINGS))
    if reason := arm.why_lacking(job.workload):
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
        workload=job.workload.describe(job.settings),
        data=job.data_description,
        settings=settings,
        arms=[run.row for run in runs],
        folder=str(folder),
        environment=describe_environment({}, request.launcher()),
        command=request.command(),
    )


class _ParityCheck:
    """Holds arms to the reference. What that gives is kept, for the arms that a search adds later."""

    def __init__(self, comparison: Comparison, weights: Tensors) -> None:
        self.comparison = comparison
        self.weights = weights
        self.gates: dict[tuple[str, str], Gate] = {}

    def __call__(self, runs: Sequence[ArmRun]) -> None:
        comparison = self.comparison
        # The limit of a lower precision would let a wrong activation pass, so an arm must first pass in float32.
        precisions = dict.fromkeys(["float32", comparison.request.precision])
        for place, run in enumerate(runs):
            job = run.job.for_parity()
            for precision in precisions:
                if run.running:
                    comparison.workspace.progress(f"Parity and first step: {run.arm.id}", place / len(runs))
                    gate = Gate(job, self.weights, comparison.reference, precision)
                    run.check(self.gates.setdefault((precision, repr(job.settings)), gate))
        comparison.workspace.end_workers()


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
    result.parity = _overall_parity(result.arms, comparison.job, comparison.request.precision)
    result.verdicts = verdicts(result.arms, comparison.job.workload.caveat)
    found = {run.arm.framework: run.framework_info for run in runs if run.framework_info and not run.row.tuned_from}
    result.environment = describe_environment(found, comparison.request.launcher())


def _overall_parity(rows: Sequence[ArmResult], job: Job, precision: str) -> Parity:
    checked = {row.id: row.parity for row in rows if row.parity}
    errors: dict[str, float] = {}
    for outcome in checked.values():
        for stage, error in outcome.errors.items():
            errors[stage] = max(error, errors.get(stage, 0.0))
    return Parity(
        passed=bool(checked) and all(outcome.passed for outcome in checked.values()),
        tolerance=parity_tolerance(job, precision),
        errors=errors,
        checked=list(checked),
        adjustments=adjustments(job, precision),
    )
