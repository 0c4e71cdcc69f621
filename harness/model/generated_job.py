"""Making the job of a user's model: its data, a generated twin, and a reference."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.descriptions import DataDescription
from harness.errors import InputError, listed
from harness.frameworks import framework_module, other_framework
from harness.model.factory import Factory
from harness.model.generated_workload import (
    GeneratedSettings,
    GeneratedWorkload,
    KerasWorkload,
    ModelInput,
    Training,
    Variable,
)
from harness.model.inputs import Places, fresh, resized, size_of
from harness.model.job_reading import JobReading
from harness.model.own_job import (
    chosen_settings,
    describe_data,
    job_settings,
    model_inputs,
    varying_axes,
    with_batch_axes,
    with_optimised_weights,
)
from harness.model.own_weights import SaveOwnWeights
from harness.model.pair_workloads import SideMatch, SideWorkload
from harness.model.source import Conversion, Interface, JobRequest, ModelSource
from harness.model.worker_reference import WorkerReference
from harness.model.workspace import Workspace
from harness.results.phrases import duration
from harness.workers.task import Context, Task
from harness.workloads.job import ArrayJob, Arrays
from harness.workloads.preparation import check_memory
from harness.workloads.recorded_job import RecordedJob
from harness.workloads.signatures import Tensors

_BATCHES = 4


@dataclass(frozen=True)
class TwinWeights:
    variables: dict[str, Variable]
    has_dropout: bool


@dataclass(frozen=True)
class DescribeTwin(Task[TwinWeights]):
    """Build the twin from the graph in the folder, and save its first weights and their places there."""

    folder: Path
    factory: Factory

    def run(self, context: Context) -> TwinWeights:
        describe = framework_module(context.framework, "convert.generated_twin").describe
        weights: TwinWeights = describe(self.folder, self.factory)
        return weights


def _generate_twin(
    source: ModelSource, factory: Factory, interface: Interface, settings: GeneratedSettings, workspace: Workspace
) -> tuple[Conversion, TwinWeights]:
    try:
        conversion = source.convert(workspace, interface, cautious=False)
    except InputError as error:
        raise _without_a_twin(error) from None
    if conversion.training_only and settings.dropout:
        raise InputError(
            f"The generated twin lacks what acts only in training: {listed(conversion.training_only)}. The two would "
            "not do the same work. Take these out or, for dropout, noise and augmentation, pass --set dropout=false."
        )
    workspace.progress("Building the twin", None)
    try:
        twin = workspace.call(other_framework(source.framework), DescribeTwin(workspace.folder, factory))
    except InputError as error:
        raise _without_a_twin(error) from None
    workspace.end_workers()
    return conversion, twin


def _without_a_twin(error: InputError) -> InputError:
    return InputError(f"{error}\nSo no twin could be generated. With one of your own, run: twinbench compare A B")


def _workload(
    source: ModelSource, conversion: Conversion, factory: Factory, *parts: Any, training: Training | None = None
) -> GeneratedWorkload:
    workload = GeneratedWorkload(factory, *parts, training=training)
    if source.framework == "tf":
        workload = KerasWorkload(
            factory, *parts, has_python_loop=bool(conversion.loops), has_loop=conversion.has_loop, training=training
        )
    if not any(variable.trained for variable in workload.variables.values()):
        raise InputError(f"The model of {factory} has no trainable parameter that an output depends on.")
    return workload


def _capture_notes(workload: GeneratedWorkload, interface: Interface, conversion: Conversion) -> list[str]:
    notes = [*interface.notes, *conversion.notes]
    if conversion.has_loop:
        rolled = " tf:rolled runs it as a stock graph loop." if workload.extra_arms else ""
        notes.insert(0, f"tf:xla and torch's tuned arms run the model's loop through twinbench's scan.{rolled}")
    return notes


def whole_job(
    source: ModelSource, factory: Factory, reading: JobReading, request: JobRequest, workspace: Workspace
) -> tuple[RecordedJob, WorkerReference]:
    """Return the job of a factory that has data, a loss or an optimiser. The source's model includes the loss."""
    recordings = [reading.recording, *([reading.validation] if reading.validation else [])]
    interface = source.describe(workspace, ())
    interface = dataclasses.replace(interface, free=varying_axes(recordings, interface.axes))
    conversion, twin = _generate_twin(source, factory, interface, chosen_settings(request), workspace)
    variables, optimiser = with_optimised_weights(twin.variables, reading.optimiser)
    recording = with_batch_axes(reading.recording, conversion.free)
    training = Training(reading.objective, reading.loss, optimiser)
    workload = _workload(
        source, conversion, factory, workspace.folder, model_inputs(recording), variables, training=training
    )
    settings = job_settings(request, recording, optimiser)
    settings = dataclasses.replace(settings, dropout=settings.dropout and twin.has_dropout)
    check_memory(workload, settings)
    notes = [workload.training_sentence(settings), *reading.notes]
    notes.append("Both twins replay recorded batches. No time includes the factory, but your twin's memory does.")
    if reading.has_pipeline:
        notes.append(f"Your pipeline gave a batch every {duration(reading.batch_s)}, which no step includes.")
    job = RecordedJob(
        workload,
        settings,
        workspace.folder,
        description=describe_data(reading, recording, request, notes + _capture_notes(workload, interface, conversion)),
        recording=recording,
        validation=reading.validation and with_batch_axes(reading.validation, conversion.free),
    )
    return job, WorkerReference(workload, workspace)


def job_without_a_twin(
    source: ModelSource, factory: Factory, reading: JobReading, request: JobRequest, workspace: Workspace
) -> tuple[RecordedJob, WorkerReference]:
    """Return the job where the other framework is not installed. Its arms then become rows that say so."""
    own_weights = workspace.call(source.framework, SaveOwnWeights(source, workspace.folder))
    variables, optimiser = with_optimised_weights(own_weights, reading.optimiser)
    recording = with_batch_axes(reading.recording, source.describe(workspace, ()).axes)
    workspace.end_workers()
    workload = SideWorkload(
        factory,
        workspace.folder,
        model_inputs(recording),
        variables,
        training=Training(reading.objective, reading.loss, optimiser),
        match=SideMatch(),
        frameworks=[source.framework],
    )
    settings = job_settings(request, recording, optimiser)
    description = describe_data(reading, recording, request, [workload.training_sentence(settings), *reading.notes])
    job = RecordedJob(
        workload,
        settings,
        workspace.folder,
        description=description,
        recording=recording,
        validation=reading.validation,
    )
    return job, WorkerReference(workload, workspace, source.framework)


def job_of_a_bare_model(
    source: ModelSource, factory: Factory, request: JobRequest, workspace: Workspace
) -> tuple[ArrayJob, WorkerReference]:
    """Return a job on random inputs like the example, with fixed targets and Adam."""
    settings = chosen_settings(request)
    interface = source.describe(workspace, ())
    conversion, twin = _generate_twin(source, factory, interface, settings, workspace)
    example, batch = interface.example, conversion.free.get("batch", [])
    settings = dataclasses.replace(
        settings,
        batch_size=_batch_size(example, batch, settings, "batch_size" in request.settings),
        window=size_of(example, interface.axes["time"]) if "time" in interface.axes else 1,
        dropout=settings.dropout and twin.has_dropout,
    )
    workload = _workload(source, conversion, factory, workspace.folder, _model_inputs(example, batch), twin.variables)
    check_memory(workload, settings)
    drawn = _random_examples(example, batch, settings)
    examples = Arrays({each.key: array for each, array in zip(workload.inputs, drawn, strict=True)})
    examples.save(workspace.folder)
    notes = [f"The loss is {settings.loss} against fixed targets."]
    if not batch:
        notes.append("The model's batch size is fixed, so each step takes one input of the example's whole shape.")
    description = _describe(example, examples, notes + _capture_notes(workload, interface, conversion))
    job = ArrayJob(workload, settings, workspace.folder, description=description)
    return job, WorkerReference(workload, workspace)


def _batch_size(example: Tensors, batch: Places, settings: GeneratedSettings, is_chosen: bool) -> int:
    """Return the user's choice, else the example's batch size. An example of one says nothing about training."""
    if not batch:
        if is_chosen:
            raise InputError(
                "The model could only be captured at its example's batch size. Change that, not --batch-size."
            )
        return 1
    given = size_of(example, batch)
    return settings.batch_size if is_chosen or given == 1 else given


def _model_inputs(example: Tensors, batch: Places) -> list[ModelInput]:
    batch_axes = dict(batch)
    inputs = []
    for name, x in example.items():
        axis = batch_axes.get(name)
        # The prefix keeps the user's names apart from a batch's own entries, such as `step`.
        inputs.append(ModelInput(f"input_{name}", axis, x.size if axis is None else x.size // x.shape[axis]))
    return inputs


def _random_examples(example: Tensors, batch: Places, settings: GeneratedSettings) -> list[np.ndarray]:
    """Return a few batches' worth of each input, with the example's number first."""
    count = _BATCHES * settings.batch_size
    generator = np.random.default_rng(settings.seed)
    if not batch:
        whole_inputs = [fresh(example, generator) for _ in range(count)]
        return [np.stack([inputs[name] for inputs in whole_inputs]) for name in example]
    batch_axes = dict(batch)
    arrays = []
    for name, x in fresh(resized(example, {"batch": batch}, {"batch": count}), generator).items():
        if name in batch_axes:
            arrays.append(np.ascontiguousarray(np.moveaxis(x, batch_axes[name], 0)))
        else:
            arrays.append(np.stack([example[name]] * count))
    return arrays


def _describe(example: Tensors, examples: Arrays, notes: list[str]) -> DataDescription:
    digest = hashlib.sha256()
    for array in examples.arrays.values():
        digest.update(array.tobytes())
    return {
        "source": "random inputs like the example's " + listed(f"{name} {x.shape}" for name, x in example.items()),
        "sha256": digest.hexdigest(),
        "train_examples": len(examples),
        "notes": notes,
    }
