"""Where a training run starts: from seeded weights, or from a checkpoint."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

from harness.data.file_source import Source
from harness.errors import InputError, listed
from harness.measure.observation import first_batch
from harness.model.checkpoint import Checkpoint, Run
from harness.workloads.contract import State
from harness.workloads.description import ModelWorkload
from harness.workloads.job import Job
from harness.workloads.preparation import prepare_job

# Any other setting decides the model, the data or its order.
_FREE_ON_RESUME = ("learning_rate", "pipeline", "loader_workers", "codebook_size")


def start_new(
    workload: ModelWorkload, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> tuple[Job, Checkpoint]:
    """A codebook is left out for now: it is fitted on the latents of a trained model."""
    wanted = workload.defaults.changed(changes)
    size = getattr(wanted, "codebook_size", 0)
    job = prepare_job(workload, wanted.changed({"codebook_size": 0}) if size else wanted, source, scratch, changes)
    if job.settings.validation and not len(job.examples.validation):
        raise InputError(
            "The data is too small to hold out a validation example. Pass a shorter --window, more data, "
            "or --set validation=0 to train without."
        )
    state = State(workload.initial_weights(job.settings, first_batch(job)))
    run = Run(arm, _stored(source), _fingerprint(job), codec=_codec_request(wanted, changes))
    return job, Checkpoint(workload, job.settings, job.examples.preprocessing, state, run)


def start_again(
    checkpoint: Checkpoint, changes: dict[str, Any], source: Source | None, arm: str, scratch: Path
) -> tuple[Job, Checkpoint]:
    before, codec = checkpoint.settings, checkpoint.run.codec
    wanted = before.changed(changes)
    for name in (field.name for field in dataclasses.fields(wanted)):
        if name not in _FREE_ON_RESUME and getattr(wanted, name) != getattr(before, name):
            raise InputError(
                f"The run was started with {name}={getattr(before, name)}, and cannot go on with another. "
                f"Leave it out, or start a new run. These may change: {listed(_FREE_ON_RESUME)}."
            )
    if "codebook_size" in changes and wanted.codebook_size != (codec or {}).get("codebook_size", 0):
        if before.codebook_size:
            raise InputError(f"The model already has a codebook of {before.codebook_size}. Resume a run that has none.")
        codec = _codec_request(wanted, changes)
    if "codebook_size" in changes:
        wanted = wanted.changed({"codebook_size": before.codebook_size})
    source = source or training_source(checkpoint)
    job = prepare_job(checkpoint.workload, wanted, source, scratch, ["batch_size"], checkpoint.preprocessing)
    if _fingerprint(job) != checkpoint.run.data_sha256:
        raise InputError(
            "This is not the data that the run was started on, so its epochs cannot go on. "
            "Pass the same --data with the same options, or start a new run."
        )
    return job, dataclasses.replace(checkpoint, settings=wanted).with_run(arm=arm, source=_stored(source), codec=codec)


def _codec_request(wanted: Any, changes: dict[str, Any]) -> dict[str, Any] | None:
    if not getattr(wanted, "codebook_size", 0):
        return None
    return {name: getattr(wanted, name) for name in ("codebook_size", "train_encoder") if name in changes}


def training_source(checkpoint: Checkpoint) -> Source | None:
    return Source(**checkpoint.run.source) if checkpoint.run.source else None


def _stored(source: Source | None) -> dict[str, Any] | None:
    """With absolute paths, so that the run can be resumed from any folder."""
    if source is None:
        return None
    paths = [os.path.abspath(os.path.expanduser(path)) for path in source.given_paths()]
    return dataclasses.asdict(
        dataclasses.replace(source, paths=paths, labels=source.labels and os.path.abspath(source.labels))
    )


def _fingerprint(job: Job) -> str:
    if job.examples.description["source"] == "synthetic":
        return "synthetic"  # the settings fix it, though its last bits differ between processors
    digest = hashlib.sha256(job.examples.description["sha256"].encode())
    for windows in (job.examples.train, job.examples.validation):
        for table in (windows.starts, windows.lengths, windows.labels):
            digest.update(b"" if table is None else table.tobytes())
    return digest.hexdigest()
