"""A whole comparison: data, parity, timing, verdicts, and the stored result."""

import dataclasses
import json
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.numpy import save_file

from harness.data.source import Source, as_source
from harness.files import PathLike, check_output_folder, make_output_folder, scratch_folder, to_json, write_atomically
from harness.measure.contender import Contender
from harness.measure.environment import describe_environment
from harness.measure.parity import ADAM_ADJUSTMENT, Gate, initial_weights, parity_job
from harness.measure.race import check_target, race
from harness.measure.schedule import SHORTEST_SAMPLE_S, Schedule
from harness.measure.statistics import MIN_SAMPLES
from harness.measure.verdict import verdicts
from harness.progress import Progress, silent
from harness.results.records import ArmResult, Parity, Result
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workloads import find_workload
from harness.workloads.arms import SAME_WORK_SETTINGS, Arm, choose_arms
from harness.workloads.description import ModelWorkload, Tensors
from harness.workloads.job import Job
from harness.workloads.preparing import check_memory, prepare_job

RESULT_FILE = "result.json"


def compare(
    workload: str = "frae",
    *,
    data: Source | PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    arms: str | Sequence[str] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    rounds: int = MIN_SAMPLES,
    budget: float | None = None,
    quick: bool = False,
    target_loss: float | None = None,
    max_epochs: int = 50,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Result:
    """Prove that the arms compute the same thing, time them, and write `result.json`: `twinbench compare`.

    An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set.
    """
    description = find_workload(workload)
    chosen = {name.replace("-", "_"): value for name, value in (settings or {}).items()}
    # Steps of one size are what is timed, so the smaller last batch is dropped unless it is asked for.
    wanted = description.defaults.changed({"last_batch": "drop", **chosen})
    chosen_arms = choose_arms(description, arms)
    launcher = Launcher(device, threads, timeout, python or {})
    schedule = Schedule(1, budget, SHORTEST_SAMPLE_S) if quick else Schedule(rounds, budget)
    check_output_folder(out, [RESULT_FILE], overwrite)
    # Compiler caches have a short path, because it also holds the sockets of DataLoader workers.
    with scratch_folder() as scratch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        progress("Preparing the data", None)
        job = prepare_job(description, wanted, as_source(data), scratch, chosen)
        jobs = [_job_of(arm, job) for arm in chosen_arms]
        if target_loss is not None:
            check_target(job, target_loss, max_epochs)
        folder = make_output_folder(out, workload)
        launcher = dataclasses.replace(launcher, log=folder / LOG_FILE)
        weights = initial_weights(job)
        save_file(weights, scratch / "weights.safetensors")
        contenders = [
            Contender(
                arm, own, launcher, scratch / "weights.safetensors", Path(caches, str(number)), _row(arm, own, job)
            )
            for number, (arm, own) in enumerate(zip(chosen_arms, jobs, strict=True))
        ]
        result = Result(
            workload={"name": workload, **dataclasses.asdict(job.settings)},
            data=job.examples.description,
            settings={
                "device": device,
                "threads": launcher.thread_count,
                "timeout": timeout,
                **dataclasses.asdict(schedule),
            },
            arms=[contender.row for contender in contenders],
            folder=str(folder),
        )
        try:
            _check_parity(contenders, weights, progress)
            started = time.monotonic()
            schedule.run(contenders, job.settings.seed, progress)
            result.measuring_s = time.monotonic() - started
            if target_loss is not None:
                result.settings |= {"target_loss": target_loss, "max_epochs": max_epochs}
                for contender in (contender for contender in contenders if contender.running):
                    progress(f"Training to the target: {contender.arm.id}", None)
                    contender.row.time_to_target = race(contender, target_loss, max_epochs)
        except KeyboardInterrupt:
            result.interrupted = True
        _conclude(result, contenders, job)
        write_atomically(folder / RESULT_FILE, to_json(result.to_dict()))
    return result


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


def _check_parity(contenders: Sequence[Contender], weights: Tensors, progress: Progress) -> None:
    gates: dict[str, Gate] = {}
    for place, contender in enumerate(contenders):
        if contender.running:
            progress(f"Parity and first step: {contender.arm.id}", place / len(contenders))
            job = parity_job(contender.job)
            contender.check(gates.setdefault(json.dumps(job.to_dict()), Gate(job, weights)))


def _conclude(result: Result, contenders: Sequence[Contender], job: Job) -> None:
    for contender in contenders:
        contender.summarise()
        if contender.running and result.interrupted:
            contender.row.reason = f"Stopped by the user after {len(contender.row.samples)} sample(s)."
        elif contender.running:
            contender.row.status = "ok"
    checked = [row.parity for row in result.arms if row.parity]
    result.parity = Parity(
        passed=bool(checked) and all(outcome.passed for outcome in checked),
        tolerance=Gate(job, {}).tolerance,
        errors={
            stage: max(outcome.errors[stage] for outcome in checked) for stage in (checked[0].errors if checked else ())
        },
        checked=[row.id for row in result.arms if row.parity],
        adjustments=_adjustments(job),
    )
    result.verdicts = verdicts(result.arms)
    result.environment = describe_environment({each.arm.framework: each.found for each in contenders if each.found})


def _adjustments(job: Job) -> list[str]:
    adjustments = ["Augmentation takes shared draws for parity, and each framework's own when timed."] * bool(
        job.augmentation
    )
    if isinstance(job.workload, ModelWorkload):
        changes = [f"Parity is checked with {name}={value}." for name, value in job.workload.parity_changes.items()]
        adjustments += ["All arms start from the same weights.", ADAM_ADJUSTMENT, *job.workload.adjustments, *changes]
    return adjustments
