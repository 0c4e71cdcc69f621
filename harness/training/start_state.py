"""Where a training run starts: from seeded weights, or from a checkpoint."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

from harness.data.file_source import Source, flags_text
from harness.errors import InputError, adding_to_input_errors, listed
from harness.model.checkpoint import Checkpoint, CodecPlan, Run
from harness.training import choices
from harness.training.codebook import better_baseline, weights_of
from harness.training.earlier_reading import possible_options
from harness.workloads.contract import State
from harness.workloads.description import ModelWorkload
from harness.workloads.job import WindowJob
from harness.workloads.preparation import prepare_job
from harness.workloads.settings import MOST_SCHEDULED_STEPS

# Any other setting decides the model, the data or its order.
_FREE_ON_RESUME = (
    "learning_rate",
    "schedule",
    "schedule_steps",
    "clip_norm",
    "pipeline",
    "loader_workers",
    "codebook_size",
)


class Start(NamedTuple):
    job: WindowJob
    checkpoint: Checkpoint
    chosen: dict[str, Any]
    """The settings that were chosen for the user."""


def start_new(
    workload: ModelWorkload, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> Start:
    """Return the start of a new run. An encoder network's codebook is left out until the model is trained."""

    def job_with(chosen: dict[str, Any]) -> WindowJob:
        job = prepare_job(
            workload, workload.defaults.changed(changes | chosen), source, scratch, changes.keys() - chosen
        )
        if job.settings.validation and job.validation_set is None:
            raise InputError(
                "The data is too small to hold out a validation example. Pass a shorter --window, more data, "
                "or --set validation=0 to train without."
            )
        return job

    codec: CodecPlan | None
    if choices.is_searching_codec(workload, changes):
        chosen = choices.codec_shape(workload.defaults, changes, source)
        job = job_with(chosen)
        baseline, codec = better_baseline(job)
        chosen |= choices.codec_training(job, changes, predicts=bool(baseline.predictor.any()))
        job = job.with_settings(**chosen)
        state = State(weights_of(baseline, job))
    else:
        codec = _codec_request(workload.defaults.changed(changes), changes)
        without_codebook = {"codebook_size": 0} if codec else {}
        job = job_with(without_codebook)
        chosen = choices.smaller_stride(job, changes) if source else {}
        if chosen:  # the data is small, so it is quickly read again
            job = job_with(without_codebook | chosen)
        if source:
            chosen |= choices.more_steps(job, changes)
        job = job.with_settings(**chosen)
        state = State(job.initial_weights())
    run = Run(arm, _stored(source), _fingerprint(job), codec=codec)
    return Start(job, Checkpoint(workload, job.settings, job.examples.preprocessing, state, run), chosen)


def start_again(
    checkpoint: Checkpoint, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> Start:
    """Return the start from which a run goes on, or refuse if its data or model would change."""
    before, codec = checkpoint.settings, checkpoint.run.codec
    wanted = before.changed(changes)
    for name in (field.name for field in dataclasses.fields(wanted)):
        if name not in _FREE_ON_RESUME and getattr(wanted, name) != getattr(before, name):
            raise InputError(
                f"The run was started with {name}={getattr(before, name)}, and cannot go on with another. "
                f"Leave it out, or start a new run. These may change: {listed(_FREE_ON_RESUME)}."
            )
    if "codebook_size" in changes and wanted.codebook_size != (codec or CodecPlan()).get("codebook_size", 0):
        if before.codebook_size:
            raise InputError(f"The model already has a codebook of {before.codebook_size}. Resume a run that has none.")
        codec = _codec_request(wanted, changes)
    if "codebook_size" in changes:
        wanted = wanted.changed({"codebook_size": before.codebook_size})
    source, note = checkpoint.later_source(source)
    with adding_to_input_errors(note):
        job = _job_on_the_same_data(checkpoint, wanted, source, scratch)
    if note:
        job.data_description["notes"].append(note)
    checkpoint = dataclasses.replace(checkpoint, settings=wanted)
    return Start(job, checkpoint.with_run(arm=arm, source=_stored(source), codec=codec), {})


def with_schedule_to_the_end(start: Start, changes: dict[str, Any], epochs: int) -> Start:
    """Let the learning rate fall over the whole run, unless the user has ever said over how many steps."""
    job, checkpoint, chosen = start
    run = checkpoint.run
    if "schedule_steps" in changes or run.schedule_steps_are == "set":
        return Start(job, checkpoint.with_run(schedule_steps_are="set"), chosen)
    if job.settings.schedule == "constant":
        return start
    steps = min(checkpoint.state.step + (epochs - checkpoint.epochs) * job.plan.steps, MOST_SCHEDULED_STEPS)
    if steps < 1 or (run.schedule_steps_are == "chosen" and steps <= job.settings.schedule_steps):
        return start
    checkpoint = dataclasses.replace(checkpoint, settings=checkpoint.settings.changed({"schedule_steps": steps}))
    return Start(
        job.with_settings(schedule_steps=steps),
        checkpoint.with_run(schedule_steps_are="chosen"),
        chosen | {"schedule_steps": steps},
    )


def _job_on_the_same_data(checkpoint: Checkpoint, settings: Any, source: Source | None, scratch: Path) -> WindowJob:
    """Return the job, or raise unless its data is what the run was started on."""

    def job_of(source: Source | None) -> WindowJob:
        job = prepare_job(checkpoint.workload, settings, source, scratch, ["batch_size"], checkpoint.preprocessing)
        if _fingerprint(job) != checkpoint.run.data_sha256:
            raise InputError(
                "This is not the data that the run was started on, so its epochs cannot go on. "
                "Pass the same --data with the same options, or start a new run."
            )
        return job

    try:
        return job_of(source)
    except InputError:
        for options in possible_options(source, checkpoint.preprocessing) if source else ():
            assert source is not None
            try:
                job_of(dataclasses.replace(source, **options))
            except InputError:
                continue
            raise InputError(
                "The data now reads differently from when the run was started; 'twinbench data' shows how. "
                f"To go on with the values that it has been trained on, add {flags_text(options)} "
                "to this command. Otherwise start a new run."
            ) from None
        raise


def _codec_request(wanted: Any, changes: dict[str, Any]) -> CodecPlan | None:
    if not getattr(wanted, "codebook_size", 0):
        return None
    plan = CodecPlan(codebook_size=wanted.codebook_size)
    if "train_encoder" in changes:
        plan["train_encoder"] = wanted.train_encoder
    return plan


def _stored(source: Source | None) -> dict[str, Any] | None:
    """Return the source's fields with absolute paths, so that the run can be resumed from any folder."""
    if source is None:
        return None
    paths = [os.path.abspath(os.path.expanduser(path)) for path in source.given_paths()]
    labels = os.path.abspath(source.labels) if source.labels else None
    return dataclasses.asdict(dataclasses.replace(source, paths=paths, labels=labels))


def _fingerprint(job: WindowJob) -> str:
    """Return a hash of the data and its split, by which a resumed run knows it again."""
    if job.examples.description["source"] == "synthetic":
        return "synthetic"  # the settings fix it, though its last bits differ between processors
    return job.examples.fingerprint()
