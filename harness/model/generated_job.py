"""Making the job of a user's model: a generated twin, random inputs like its example, and a reference."""

import dataclasses
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.descriptions import DataDescription
from harness.data.windows import Batch
from harness.errors import InputError, listed
from harness.frameworks import framework_module, other_framework
from harness.model.factory import Factory
from harness.model.generated_workload import GeneratedSettings, GeneratedWorkload, KerasWorkload, ModelInput, Variable
from harness.model.inputs import Places, fresh, resized, size_of
from harness.model.source import JobRequest, ModelSource
from harness.model.workspace import Workspace
from harness.workers.task import Context, Task
from harness.workloads.contract import CONVERTING
from harness.workloads.job import ArrayJob, Arrays
from harness.workloads.preparation import check_memory
from harness.workloads.reference import Pass
from harness.workloads.signatures import Tensors

_SETTINGS = ("batch_size", "seed", "learning_rate", "beta1", "beta2", "epsilon", "loss", "dropout")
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


@dataclass(frozen=True)
class ReferencePass(Task[Pass]):
    """Run the torch model once, in the precision of the weights."""

    workload: GeneratedWorkload
    settings: GeneratedSettings
    weights: Tensors
    batch: Batch
    training: bool
    trace: bool

    def run(self, context: Context) -> Pass:
        make = framework_module(context.framework, "convert.model_reference").ModelReference
        reference = context.keep("reference", lambda: make(self.workload, self.settings))
        done: Pass = reference.run(self.weights, self.batch, self.training, self.trace)
        return done


@dataclass(frozen=True)
class WorkerReference:
    """The torch model, the user's own or the generated one, as a `Reference`."""

    workload: GeneratedWorkload
    workspace: Workspace

    def run(self, settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        return self.workspace.call("torch", ReferencePass(self.workload, settings, weights, batch, training, trace))


def generate_job(
    source: ModelSource, factory: Factory, request: JobRequest, workspace: Workspace
) -> tuple[ArrayJob, WorkerReference]:
    if request.data:
        raise InputError("Your model is timed on random inputs like its example. Leave out --data.")
    settings = _chosen_settings(request)
    for framework in ("torch", "tf"):
        workspace.launcher.preload(framework, [CONVERTING])
    interface = source.describe(workspace, ())
    conversion = source.convert(workspace, interface, cautious=False)
    if conversion.training_only and settings.dropout:
        raise InputError(
            f"The generated twin lacks what acts only in training: {listed(conversion.training_only)}. The two would "
            "not do the same work. Take these out or, for dropout and noise, pass --set dropout=false."
        )
    workspace.progress("Building the twin", None)
    twin = workspace.call(other_framework(source.framework), DescribeTwin(workspace.folder, factory))
    workspace.end_workers()
    if not any(variable.trained for variable in twin.variables.values()):
        raise InputError(f"The model of {factory} has no trainable parameter that an output depends on.")

    example, batch = interface.example, conversion.free.get("batch", [])
    settings = dataclasses.replace(
        settings,
        batch_size=_batch_size(example, batch, settings, "batch_size" in request.settings),
        window=size_of(example, interface.axes["time"]) if "time" in interface.axes else 1,
        dropout=settings.dropout and twin.has_dropout,
    )
    parts = factory, workspace.folder, _model_inputs(example, batch), twin.variables
    workload = KerasWorkload(*parts, bool(conversion.loops)) if source.framework == "tf" else GeneratedWorkload(*parts)
    check_memory(workload, settings)
    drawn = _random_examples(example, batch, settings)
    examples = Arrays({each.key: array for each, array in zip(workload.inputs, drawn, strict=True)})
    examples.save(workspace.folder)
    notes = [f"The loss is {settings.loss} against fixed targets."]
    if workload.extra_arms:
        notes.append(
            "tf:rolled and tf:xla run the Python loop as a graph loop. The other tf arms run your code as it is."
        )
    if not batch:
        notes.append("The model's batch size is fixed, so each step takes one input of the example's whole shape.")
    description = _describe(example, examples, [*notes, *interface.notes, *conversion.notes])
    job = ArrayJob(workload, settings, workspace.folder, description=description)
    return job, WorkerReference(workload, workspace)


def _chosen_settings(request: JobRequest) -> GeneratedSettings:
    chosen = {**request.settings, "loss": request.loss} if request.loss else request.settings
    for name in chosen:
        if name not in _SETTINGS:
            raise InputError(
                f"Your model's example decides its sizes, so {name} cannot be set. These can: {listed(_SETTINGS)}."
            )
    return GeneratedSettings().changed(chosen)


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
