"""Where a training run starts: from seeded weights, or from a checkpoint."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from harness.data.file_source import Source, flags_text
from harness.errors import InputError, adding_to_input_errors, listed
from harness.model.checkpoint import Checkpoint, CodecPlan, Run
from harness.training.earlier_reading import possible_options
from harness.workloads.contract import State
from harness.workloads.description import ModelWorkload
from harness.workloads.job import WindowJob
from harness.workloads.preparation import prepare_job

# Any other setting decides the model, the data or its order.
_FREE_ON_RESUME = ("learning_rate", "pipeline", "loader_workers", "codebook_size")


def start_new(
    workload: ModelWorkload, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> tuple[WindowJob, Checkpoint]:
    """Return the job and the first checkpoint of a new run. A codebook is left out until the model is trained."""
    wanted = workload.defaults.changed(changes)
    size = getattr(wanted, "codebook_size", 0)
    job = prepare_job(workload, wanted.changed({"codebook_size": 0}) if size else wanted, source, scratch, changes)
    if job.settings.validation and job.validation_set is None:
        raise InputError(
            "The data is too small to hold out a validation example. Pass a shorter --window, more data, "
            "or --set validation=0 to train without."
        )
    state = State(job.initial_weights())
    run = Run(arm, _stored(source), _fingerprint(job), codec=_codec_request(wanted, changes))
    return job, Checkpoint(workload, job.settings, job.examples.preprocessing, state, run)


def start_again(
    checkpoint: Checkpoint, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> tuple[WindowJob, Checkpoint]:
    """Return the job and the checkpoint with which a run goes on, or refuse if its data or model would change."""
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
    return job, dataclasses.replace(checkpoint, settings=wanted).with_run(arm=arm, source=_stored(source), codec=codec)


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
