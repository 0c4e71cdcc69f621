"""Reading a user's job in its own framework: its batches are recorded, and its loss and optimiser described."""

import dataclasses
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.frameworks import framework_module
from harness.model import array_batches
from harness.model.array_batches import ExampleArrays
from harness.model.axes import find_axes
from harness.model.data_mistakes import data_mistakes
from harness.model.factory import Factory
from harness.model.inputs import Axes, resized, size_of
from harness.model.job_parts import JobParts, is_array, is_arrays, one_pass, training_batch_size
from harness.model.objective import Objective
from harness.model.recorder import Batches, Limits, as_array, record
from harness.model.source import UserData, UserModel
from harness.workers.task import Context, Task
from harness.workloads.batch_layout import BatchLayout, Tree, keys_for, leaves, mapped
from harness.workloads.optimiser import Optimiser
from harness.workloads.recorded_job import Recording

SCHEDULED_STEPS = 20_000
"""How far a schedule is followed at least. After that, a twin keeps its last value."""


@dataclass(frozen=True)
class JobReading:
    """What a factory's job consists of."""

    objective: Objective
    validation: Recording | None
    loss: str
    """Its name."""
    optimiser: Optimiser | None
    """In the names of the user's tensors."""
    origin: str
    """Where the batches come from."""
    has_pipeline: bool
    is_made_up: bool
    notes: list[str]
    batch_s: float
    """How long the data took to give a batch while it was recorded."""

    @property
    def recording(self) -> Recording:
        return self.objective.recording


@dataclass(frozen=True)
class JobOptions:
    """What the user has said besides the factory."""

    data: UserData | None = None
    loss: str | None = None
    batch_size: int | None = None
    seed: int = 0
    epochs: int | None = None
    """How many may be trained, if the job is trained to a loss."""
    is_compared: bool = False
    """Whether its data is set against another job's. A second epoch then shows what is random in it."""
    usual_loss: str | None = None
    """The stock loss for a job without one, if its targets are not to decide that."""
    is_given_batches: bool = False
    """Whether it will get another job's batches of `data`. Its own example then shows better what it takes."""


def returned_by(factory: Factory, context: Context) -> Any:
    """Return what the factory makes. A worker calls it only once."""
    call = framework_module(context.framework, "convert.user_model").call_factory
    return context.keep(("returned", factory), lambda: call(factory))


@dataclass(frozen=True)
class ReadJob(Task[JobReading | None]):
    """Record the job into the folder. Reply None for a bare model, which has no data, loss or optimiser."""

    factory: Factory
    options: JobOptions
    folder: Path
    may_be_bare: bool = True

    def run(self, context: Context) -> JobReading | None:
        returned = returned_by(self.factory, context)
        reader = JobReader(self.factory, self.options, self.folder, context.framework, returned)
        return None if self.may_be_bare and reader.is_bare else reader.read()


@dataclass
class _Data:
    training: Batches
    validation: Batches | None
    origin: str
    is_pipeline: bool = False
    notes: list[str] = field(default_factory=list)


class JobReader:
    """Reads what a factory has `returned`, and records its batches in the folder."""

    def __init__(self, factory: Factory, options: JobOptions, folder: Path, framework: str, returned: Any) -> None:
        self.factory, self.options, self.folder = factory, options, folder
        self.framework = framework
        self.jobs = framework_module(framework, "convert.user_job")
        self.models = framework_module(framework, "convert.user_model")
        if self.jobs.is_pipeline(returned):
            raise InputError(f"{self.factory} returns a bare pipeline. Name a second one: twinbench compare A B.")
        self.parts: JobParts = self.models.job_parts(self.factory, returned)
        if self.options.is_given_batches and (self.parts.example is not None or self.parts.data is not None):
            self.options = dataclasses.replace(self.options, data=None, batch_size=None)
        self.own_loss: str | None = self.jobs.loss_name(self.parts)

    @property
    def is_bare(self) -> bool:
        return not (self.has_data or self.own_loss or self.jobs.has_optimiser(self.parts))

    @property
    def has_data(self) -> bool:
        return self.options.data is not None or self.parts.data is not None

    def on_first_batch(self) -> UserModel:
        """Return the model with its loss, whose example is the first batch. The optimiser may be of any kind."""
        data = self._real_data() if self.has_data else self._made_up()
        recording = self._record(data.training, Limits(batches=1), "data")
        return self._load(Objective.on(recording, self._stock_loss(recording)))

    def own_batches(self) -> tuple[Recording, Recording | None]:
        """Record the job's own data, and its validation data if it has any."""
        data = self._real_data()
        validation = self._record(data.validation, Limits(), "validation") if data.validation else None
        return self._record(data.training, Limits(), "data"), validation

    def read(self) -> JobReading:
        epochs = self.options.epochs
        data = self._real_data() if self.has_data else self._made_up()
        started = time.perf_counter()
        limits = Limits.for_training(epochs) if epochs else Limits(epochs=2 if self.options.is_compared else 1)
        recording = self._record(data.training, limits, "data")
        batch_s = (time.perf_counter() - started) / len(recording)
        validation = None
        if data.validation and epochs:
            validation = self._record(data.validation, Limits.for_training(1), "validation")
            if validation.layout != recording.layout:
                raise InputError(f"The validation batches of {self.factory} are nested otherwise than its data's.")
        objective = Objective.on(recording, self._stock_loss(recording))
        program = self._load(objective)
        if axis := self._example_axis(program):
            objective = Objective.on(dataclasses.replace(recording, example_axis=axis), objective.stock_loss)
            validation = validation and dataclasses.replace(validation, example_axis=axis)
        steps = max(SCHEDULED_STEPS, (epochs or 0) * recording.epoch_steps)
        return JobReading(
            objective=objective,
            validation=validation,
            loss=objective.stock_loss or str(self.own_loss),
            optimiser=self.jobs.read_optimiser(program, steps),
            origin=data.origin,
            has_pipeline=data.is_pipeline,
            is_made_up=not self.has_data,
            notes=[*data.notes, *self._notes(objective, validation), *self.jobs.job_notes(self.parts), *program.notes],
            batch_s=batch_s,
        )

    def _load(self, objective: Objective) -> UserModel:
        try:
            program: UserModel = self.jobs.load_objective(self.factory, objective, self.parts)
        except InputError as error:
            layout = objective.recording.layout
            if layout.keys != layout.input_keys:
                raise
            raise InputError(
                f"{str(error).rstrip('.')}. Its batches have one part, which was taken as both the inputs and the "
                "targets. If it holds targets too, give each batch as (inputs, targets)."
            ) from None
        return program

    def _example_axis(self, program: UserModel) -> int:
        """Return the axis on which the model takes its batch. The loss may hide that, by flattening its targets."""
        if self.framework == "tf":
            return 0
        model = self.models.load_user_model(self.factory, None, program.parts)
        return next((axis for _, axis in find_axes(model.run, model.example).get("batch", [])), 0)

    def _record(self, batches: Batches, limits: Limits, key: str) -> Recording:
        with self.factory.blamed(f"Reading its {key}"):
            path = self.folder / f"{key}.safetensors"
            return record(batches, self.framework, limits, path, f"The {key} of {self.factory}")

    def _stock_loss(self, recording: Recording) -> str | None:
        if self.options.loss or self.own_loss:
            return self.options.loss
        if self.options.usual_loss:
            return self.options.usual_loss
        target = recording.read([0])[0][next(leaves(recording.layout.targets))]
        return "mse" if target.dtype.kind == "f" else "cross-entropy"

    def _notes(self, objective: Objective, validation: Recording | None) -> list[str]:
        recording, notes = objective.recording, []
        if objective.stock_loss and self.own_loss:
            notes.append(f"--loss takes the place of the factory's {self.own_loss}.")
        if recording.layout.keys == recording.layout.input_keys:
            notes.append("The batches have no targets, so the inputs are taken as those.")
        if not recording.is_whole:
            notes.append(f"The first {len(recording):,} batches were recorded, and count as an epoch.")
        elif self.options.epochs and len(recording) < self.options.epochs * recording.epoch_steps:
            notes.append(f"{len(recording) // recording.epoch_steps} epoch(s) were recorded. A replay repeats them.")
        if validation and not validation.is_whole:
            notes.append(f"The validation loss is that of the first {len(validation):,} batches.")
        notes += data_mistakes(recording, validation)
        return notes

    def _real_data(self) -> _Data:
        parts = self.parts
        if self.options.data is not None:
            return self._from_files(self.options.data)
        validation = None if parts.validation is None else self._batches(parts.validation, shuffled=False)
        if is_arrays(parts.data):
            return _Data(self._batches(parts.data, shuffled=True), validation, "the factory's arrays")
        if self.options.batch_size:
            raise InputError(f"The data of {self.factory} decides the batch size. Change it there, not --batch-size.")
        can_start_again = not hasattr(parts.data, "__next__")
        origin = f"the factory's {self.jobs.kind_of_data(parts.data)}"
        return _Data(self._batches(parts.data, shuffled=False), validation, origin, can_start_again)

    def _batches(self, data: Any, shuffled: bool) -> Batches:
        if not is_arrays(data):
            return Batches(lambda: one_pass(self.factory, data))
        layout = BatchLayout.of(data, self.framework)
        arrays = [as_array(leaf, f"The data of {self.factory}") for leaf in leaves(data)]
        examples = ExampleArrays(layout, dict(zip(layout.keys, arrays, strict=True)), dict.fromkeys(layout.keys, 0))
        size = self._batch_size(self.parts.example_batch_size)
        return examples.shuffled(size, self.options.seed) if shuffled else examples.in_order(size)

    def _batch_size(self, of_example: int) -> int:
        return self.options.batch_size or training_batch_size(of_example)

    def _plain_model(self, example: Tree) -> tuple[UserModel, Tree, Axes]:
        """Return the model without its loss, the example as a tree of keys, and the axes that can change."""
        example = mapped(lambda leaf: leaf, example)  # this sorts its dicts, as a batch's are
        model = self.models.load_user_model(self.factory, None, dataclasses.replace(self.parts, example=example))
        return model, keys_for(example, "input", is_array), find_axes(model.run, model.example)

    def _from_files(self, data: UserData) -> _Data:
        if self.parts.example is None and self.parts.data is None:
            example = array_batches.first_inputs(data)
        else:
            example = self.parts.example_inputs(self.factory, self.framework)
        model, inputs, axes = self._plain_model(example)
        training, validation = array_batches.from_files(data, inputs, model.example, axes)
        first = next(iter(model.example.values()))
        size = self._batch_size(size_of(model.example, axes["batch"])) if "batch" in axes else len(first)
        held_out = validation.in_order(size) if validation else None
        notes = [f"{len(training):,} examples are trained on, and {len(validation or ()):,} held out."]
        return _Data(training.shuffled(size, self.options.seed), held_out, data.origin, notes=notes)

    def _made_up(self) -> _Data:
        model, inputs, axes = self._plain_model(self.parts.example_inputs(self.factory, self.framework))
        example = model.example
        if "batch" in axes:
            example = resized(example, axes, {"batch": self._batch_size(size_of(example, axes["batch"]))})
        elif self.options.batch_size:
            raise InputError("The model runs only at its example's batch size. Change that, not --batch-size.")
        for batches in array_batches.made_up(inputs, example, model.run(example), self.options.seed):
            recording = self._record(batches, Limits(), "data")
            try:
                self._load(Objective.on(recording, self._stock_loss(recording)))
            except InputError:
                continue
            return _Data(batches, None, "random inputs like the example's, with random targets")
        raise InputError(f"No targets that fit the loss of {self.factory} could be made up. Add 'data' to its dict.")
