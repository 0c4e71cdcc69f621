"""From a workload and a user's files to a job, refusing at once what cannot work."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness.data.examples import Preprocessing
from harness.data.file_source import Source
from harness.errors import InputError, TooLarge
from harness.machine import available_memory_bytes, readable_bytes
from harness.workloads.description import TrainableWorkload, WindowWorkload, Workload
from harness.workloads.job import WindowJob

_SYNTHETIC_DATA = "the synthetic data"


def prepare_job(
    workload: WindowWorkload,
    settings: Any,
    source: Source | None,
    folder: Path,
    chosen: Collection[str] = (),
    known: Preprocessing | None = None,
) -> WindowJob:
    """Put the data into `folder`, and return the job. `chosen` names the user's settings, which are never adapted."""
    if source and source.labels and not workload.takes_labels:
        raise InputError(f"'{workload.name}' reads no table of labels. Leave out --labels.")
    check_memory(workload, settings, synthetic_values=0 if source else workload.synthetic_values(settings))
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
    sized.plan(len(examples.train))  # refuses too few examples before any are written
    check_memory(workload, sized)
    examples.save(folder)
    job = WindowJob(workload, sized, folder)
    job.check()
    return job


def check_memory(workload: Workload, settings: Any, synthetic_values: int = 0) -> None:
    """Refuse sizes whose lower bound already exceeds the free memory."""
    needs = {"one step": 8 * workload.step_values(settings), _SYNTHETIC_DATA: 4 * synthetic_values}
    if isinstance(workload, TrainableWorkload):
        needs["the weights and Adam's state"] = 32 * workload.parameter_count(settings)
    free = available_memory_bytes()
    if sum(needs.values()) > free:
        largest = max(needs, key=needs.__getitem__)
        cure = "--set sequences=N" if largest == _SYNTHETIC_DATA else "the model's sizes"
        raise TooLarge(
            f"This size needs at least {readable_bytes(sum(needs.values()))} of memory, most of it for {largest}, "
            f"and {readable_bytes(free)} is free. Lower --window, --batch-size or {cure}."
        )
