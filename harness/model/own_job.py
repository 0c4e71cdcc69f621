"""What the jobs of one factory and of two share: reading a factory's job, its settings, and its description."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from harness.data.descriptions import DataDescription
from harness.errors import InputError, listed
from harness.model.generated_workload import ADAM_SETTINGS, GeneratedSettings, ModelInput, Variable
from harness.model.inputs import Axes, Places
from harness.model.job_reading import JobOptions, JobReading
from harness.model.source import JobRequest
from harness.model.user_data import read_arrays
from harness.workloads.optimiser import Optimiser
from harness.workloads.recorded_job import Recording

_SETTINGS = ("batch_size", "seed", "learning_rate", *ADAM_SETTINGS, "loss", "dropout")


def chosen_settings(request: JobRequest) -> GeneratedSettings:
    chosen = {**request.settings, "loss": request.loss} if request.loss else request.settings
    for name in chosen:
        if name not in _SETTINGS:
            raise InputError(
                f"Your model's example decides its sizes, so {name} cannot be set. These can: {listed(_SETTINGS)}."
            )
    return GeneratedSettings().changed(chosen)


def job_options(request: JobRequest) -> JobOptions:
    settings = chosen_settings(request)
    return JobOptions(
        data=read_arrays(request.data) if request.data else None,
        loss=settings.loss if request.loss or "loss" in request.settings else None,
        batch_size=settings.batch_size if "batch_size" in request.settings else None,
        seed=settings.seed,
        epochs=request.epochs,
    )


def job_settings(request: JobRequest, recording: Recording, optimiser: Optimiser | None) -> GeneratedSettings:
    """Return the settings of a job. With its own optimiser, `learning_rate` is the peak, and scales the schedule."""
    settings = dataclasses.replace(chosen_settings(request), batch_size=max(recording.sizes), window=1)
    if optimiser is None:
        return settings
    for name in ADAM_SETTINGS:
        if name in request.settings:
            raise InputError(f"The factory's optimiser decides {name}. Change it there, and leave out --set {name}.")
    if not optimiser.peak_rate > 0:
        raise InputError("The optimiser's learning rate is never above 0, so nothing would be trained. Raise it.")
    if "learning_rate" in request.settings:
        return settings
    return dataclasses.replace(settings, learning_rate=optimiser.peak_rate)


def with_optimised_weights(
    variables: Mapping[str, Variable], optimiser: Optimiser | None
) -> tuple[dict[str, Variable], Optimiser | None]:
    """Return the weights, of which only those that the optimiser holds are trained, and it in their names."""
    if optimiser is None:
        return dict(variables), None
    by_tensor = defaultdict(list)
    for name, variable in variables.items():
        if variable.trained:
            by_tensor[variable.tensor].append(name)
    renamed = optimiser.renamed(by_tensor.__getitem__)
    held = renamed.groups_by_weight()
    return {name: variable._replace(trained=name in held) for name, variable in variables.items()}, renamed


def varying_axes(recordings: Sequence[Recording], found: Axes) -> Axes:
    """Return the axes whose sizes change from batch to batch, under the names of those that were `found` by trial."""
    all_shapes = [shapes for recording in recordings for shapes in recording.shapes]
    by_sizes: dict[tuple[int, ...], Places] = defaultdict(list)
    for key, shape in all_shapes[0].items():
        for axis in range(len(shape)):
            sizes = tuple(shapes[key][axis] for shapes in all_shapes)
            if len(set(sizes)) > 1:
                by_sizes[sizes].append((key, axis))
    axes = {}
    for places in by_sizes.values():
        own_name = "+".join(f"{key}:{axis}" for key, axis in places)
        axes[next((name for name, known in found.items() if set(known) == set(places)), own_name)] = places
    return axes


def with_batch_axes(recording: Recording, axes: Axes) -> Recording:
    """Return the recording with the axes along which its batches can be cut, if every array has one."""
    places = axes.get("batch", [])
    is_whole = sorted(key for key, _ in places) == sorted(recording.layout.keys)
    fits = is_whole and places[0][1] == recording.example_axis
    return recording.with_batch_axes(dict(places) if fits else {})


def model_inputs(recording: Recording) -> list[ModelInput]:
    first, size = recording.read([0])[0], max(recording.sizes)
    return [ModelInput(key, 0, x.size // size) for key, x in first.items()]


def describe_data(reading: JobReading, recording: Recording, request: JobRequest, notes: list[str]) -> DataDescription:
    source: Any = request.data.given_paths() if request.data else f"{reading.origin}, in batches of {recording}"
    shapes = [f"Its batches are {recording}."] if request.data else []
    return {
        "source": source,
        "sha256": recording.sha256(),
        "train_examples": recording.epoch_examples,
        "notes": list(dict.fromkeys([*shapes, *notes])),
    }
