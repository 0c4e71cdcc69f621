"""From a user's request to a job, refusing at once what cannot work."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness.data.examples import Preprocessing
from harness.data.file_source import Source
from harness.errors import InputError, TooLarge
from harness.machine import available_memory_bytes, readable_bytes
from harness.workloads.description import TrainableWorkload, WindowWorkload, Workload
from harness.workloads.job import Job


def prepare_job(
    workload: WindowWorkload,
    settings: Any,
    source: Source | None,
    folder: Path,
    chosen: Collection[str] = (),
    known: Preprocessing | None = None,
) -> Job:
    """Put the data into `folder`. `chosen` names the settings that the user gave, which are never adapted."""
    if source and source.labels and not workload.takes_labels:
        raise InputError(f"'{workload.name}' reads no table of labels. Leave out --labels.")
    check_memory(workload, settings, synthetic=source is None)
    examples = workload.examples(settings, source, known)
    sized = workload.sized_for(settings, examples.preprocessing)
    for name in chosen:
        if getattr(sized, name) != getattr(settings, name):
            raise InputError(
                f"The data decides {name}, which is {getattr(sized, name)}, not {getattr(settings, name)}. "
                f"Leave out --set {name}."
            )
    if len(examples.train) < sized.batch_size and sized.last_batch == "drop" and "batch_size" not in chosen:
        sized = sized.changed({"batch_size": len(examples.train)})
        examples.description["notes"].append(f"The batch size is {sized.batch_size}: there are no more examples.")
    sized.plan(len(examples.train))
    check_memory(workload, sized, synthetic=False)
    examples.save(folder)
    job = Job(workload, sized, folder)
    _ = job.augmentation  # a wrong name is refused here, not in a worker
    return job


def check_memory(workload: Workload, settings: Any, synthetic: bool) -> None:
    """Refuse sizes whose lower bound already exceeds the free memory."""
    needs = {"one step": 8 * workload.step_values(settings)}
    if isinstance(workload, TrainableWorkload):
        needs["the weights and Adam's state"] = 32 * workload.parameter_count(settings)
    if synthetic and isinstance(workload, WindowWorkload):
        needs["the synthetic data"] = 4 * workload.synthetic_values(settings)
    free = available_memory_bytes()
    if sum(needs.values()) > free:
        largest = max(needs, key=needs.__getitem__)
        cure = "--set sequences=N" if largest == "the synthetic data" else "the model's sizes"
        raise TooLarge(
            f"This size needs at least {readable_bytes(sum(needs.values()))} of memory, most of it for {largest}, "
            f"and {readable_bytes(free)} is free. Lower --window, --batch-size or {cure}."
        )
