"""Mistakes in a job's own data that a comparison names, since its losses and times would otherwise mislead."""

from collections.abc import Mapping

import numpy as np

from harness.data.splitting import are_classes
from harness.errors import listed
from harness.workloads.batch_layout import BatchLayout, Key
from harness.workloads.recorded_job import Recording


def data_mistakes(training: Recording, validation: Recording | None) -> list[str]:
    """Return a note for each mistake that the recorded batches show."""
    notes = []
    batches = training.read(range(len(training)))
    steps = training.epoch_steps
    if len(batches) >= 2 * steps > 2 and all(map(_are_equal, batches[:steps], batches[steps:])):
        notes.append("Every epoch has the same batches in the same order. If it should not, run 'twinbench doctor'.")
    if validation and training.is_whole and validation.is_whole:
        trained = _classes_in(training.layout, batches[:steps])
        held_out = _classes_in(validation.layout, validation.read(range(len(validation))))
        if trained is not None and held_out is not None:
            for title, lacking in (
                ("training", np.setdiff1d(held_out, trained)),
                ("validation", np.setdiff1d(trained, held_out)),
            ):
                if len(lacking):
                    notes.append(f"The {title} data lacks the classes {listed(lacking)}. Split each class by itself.")
    return notes


def class_numbers(layout: BatchLayout, arrays: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Return the targets if they are one class number for each example."""
    if not isinstance(layout.targets, Key):
        return None
    targets = arrays[layout.targets]
    return targets.reshape(-1) if targets.dtype.kind in "iub" and are_classes(targets) else None


def _classes_in(layout: BatchLayout, batches: list[dict[str, np.ndarray]]) -> np.ndarray | None:
    key = layout.targets
    if not isinstance(key, Key) or any(
        batch[key].shape[1:] not in ((), (1,)) or not batch[key].ndim for batch in batches
    ):
        return None
    return class_numbers(layout, {key: np.concatenate([batch[key] for batch in batches])})


def _are_equal(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> bool:
    return all(np.array_equal(x, second[key], equal_nan=True) for key, x in first.items())
