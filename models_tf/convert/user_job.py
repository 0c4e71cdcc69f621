"""A Keras user's job: their model with its loss as one function, and their optimiser in neutral terms."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import optimizers

from harness.errors import InputError
from harness.model.factory import Factory
from harness.model.job_parts import JobParts
from harness.model.objective import LOSS_OUTPUT, Objective
from harness.model.source import Answered
from harness.workloads.batch_layout import filled, mapped, only_part
from harness.workloads.optimiser import Algorithm, Clip, Clipping, Group, Optimiser, no_counterpart, without_steady_end
from models_tf import compat
from models_tf.convert.capture.weights import named_variables
from models_tf.convert.user_model import UserModel, build_on_example, call_factory, job_parts

_ALGORITHMS = {getattr(optimizers, algorithm): algorithm for algorithm in Algorithm} | {
    optimizers.AdamW: Algorithm.ADAM
}
# By Keras's name for a setting: ours.
_SETTINGS = {
    **{name: name for name in ("epsilon", "nesterov", "amsgrad", "centered")},
    **{"beta_2": "square_decay", "rho": "square_decay", "initial_accumulator_value": "initial_accumulator"},
}
_CLIPS = {"global_clipnorm": Clip.GLOBAL_NORM, "clipnorm": Clip.NORM, "clipvalue": Clip.VALUE}
STOCK_LOSSES = {
    "mse": lambda targets, outputs: tf.square(outputs - targets),
    "l1": lambda targets, outputs: tf.abs(outputs - targets),
    "cross-entropy": tf.nn.softmax_cross_entropy_with_logits,
    "bce": tf.nn.sigmoid_cross_entropy_with_logits,
}
NO_LONGER_COMPILED: list[keras.Layer] = []
"""The live models whose loss or optimiser could not be handed to this worker."""


class UserObjective(UserModel):
    """Takes a batch's arrays, and gives the model's float outputs and then the loss that `fit` would compute."""

    def __init__(self, factory: Factory, objective: Objective, parts: JobParts) -> None:
        self.layout, batch = objective.recording.layout, objective.example()
        super().__init__(factory, dataclasses.replace(parts, example=filled(self.layout.inputs, batch)))
        self.example = batch
        self.stock_loss = objective.stock_loss
        if parts.loss is not None and not self.stock_loss:
            if not isinstance(self.model, keras.Model):
                raise InputError(f"{factory} gives a loss for a bare layer. Put the layer into a keras.Model.")
            with factory.blamed("Compiling the model with its loss"):
                self.model.compile(getattr(self.model, "optimizer", None), parts.loss)

    @tf.autograph.experimental.do_not_convert
    def _parts_of(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = dict(zip(self.example, map(tf.convert_to_tensor, inputs), strict=True))
        return [filled(tree, arrays) for tree in (self.layout.inputs, self.layout.targets, self.layout.sample_weights)]

    def call(self, inputs: Sequence[Any], training: Any = False) -> list[tf.Tensor]:
        result = self.result_of(inputs[: len(self.places)], training)
        outputs = [leaf for leaf in keras.tree.flatten(result) if tf.is_tensor(leaf) and leaf.dtype.is_floating]
        if not self.output_names:
            self.output_names = [f"output_{number}" for number in range(len(outputs))] + [LOSS_OUTPUT]
        x, y, sample_weight = self._parts_of(inputs)
        if self.stock_loss:
            loss = _stock_loss(self.stock_loss, outputs, y, sample_weight)
            loss = tf.add_n([loss, *(tf.cast(tf.reduce_sum(each), loss.dtype) for each in self.model.losses)])
        else:
            loss = compat.loss_as_in_fit(self.model, x, y, result, sample_weight, training)
        return [*outputs, tf.reshape(loss, ())]


@tf.autograph.experimental.do_not_convert
def _stock_loss(name: str, outputs: list[tf.Tensor], targets: Any, sample_weight: Any) -> tf.Tensor:
    if not outputs or not tf.is_tensor(targets) or sample_weight is not None:
        raise InputError("A stock loss needs a float output, one target and no sample weights. Compile with your own.")
    output = tf.cast(outputs[0], keras.config.floatx())
    if name == "cross-entropy" and not targets.dtype.is_floating:
        labels = tf.reshape(tf.cast(targets, tf.int64), [-1])
        logits = tf.reshape(output, [-1, output.shape[-1]])
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    if tf.executing_eagerly() and tf.size(output) != tf.size(targets):
        raise InputError(
            f"{name} needs targets like the first output, {tuple(output.shape)}, but they are {tuple(targets.shape)}. "
            "Give fitting targets, choose another --loss, or compile the model with your own."
        )
    return tf.reduce_mean(STOCK_LOSSES[name](tf.reshape(tf.cast(targets, output.dtype), tf.shape(output)), output))


def load_objective(factory: Factory, objective: Objective, returned: Any = None) -> UserObjective:
    parts = job_parts(factory, call_factory(factory) if returned is None else returned)
    if isinstance(parts.model, keras.Model) and type(parts.model).train_step is not keras.Model.train_step:
        raise InputError(
            f"The model of {factory} has a train_step of its own, which twinbench has no counterpart for. "
            "Give its loss through compile, add_loss or compute_loss."
        )
    program = UserObjective(factory, objective, parts)
    build_on_example(program, "Running the model and its loss on the first batch")
    program.has_own_losses = False  # they are part of the loss that is captured
    return program


def losses_of(program: UserModel, answers: Sequence[Answered]) -> list[float]:
    """Return the job's loss of each answer, which it gets in the form of the model's own result."""
    model = program.model
    if program.parts.loss is not None:
        model.compile(getattr(model, "optimizer", None), program.parts.loss)
    result = program.result_of([tf.constant(x) for x in answers[0].inputs.values()])
    losses = []
    for inputs, outputs, targets in answers:
        given = keras.tree.pack_sequence_as(result, [tf.constant(outputs[name]) for name in program.output_names])
        x = only_part(program.example_with(inputs))
        losses.append(float(compat.loss_as_in_fit(model, x, mapped(tf.constant, targets), given, None, False)))
    return losses


def loss_name(parts: JobParts) -> str | None:
    if parts.model in NO_LONGER_COMPILED and (parts.loss is None or parts.optimizer is None):
        raise InputError(
            "The loss or the optimiser that the model was compiled with cannot be handed to a worker. "
            "Pass a function that makes and compiles the model."
        )
    if parts.loss is None and not getattr(parts.model, "compiled", False):
        return None
    loss = parts.model.loss if parts.loss is None else parts.loss
    names = [getattr(each, "__name__", None) or getattr(each, "name", each) for each in keras.tree.flatten(loss)]
    return " + ".join(str(name) for name in names if name).replace("<lambda>", "a lambda") or "the model's own"


def has_optimiser(parts: JobParts) -> bool:
    return parts.optimizer is not None or getattr(parts.model, "optimizer", None) is not None


def kind_of_data(data: Any) -> str:
    if isinstance(data, tf.data.Dataset):
        return "tf.data.Dataset"
    return "PyDataset" if isinstance(data, keras.utils.PyDataset) else type(data).__name__


def is_pipeline(returned: Any) -> bool:
    return isinstance(returned, tf.data.Dataset | keras.utils.PyDataset)


def job_notes(parts: JobParts) -> list[str]:
    has_metrics = getattr(parts.model, "compiled", False) and "compile_metrics" in parts.model.metrics_names
    return ["No arm computes the metrics that the model was compiled with."] if has_metrics else []


def own_optimiser(program: UserModel) -> optimizers.Optimizer | None:
    """Return the job's optimiser, with what its dict adds. In float32, no loss has to be scaled."""
    parts = program.parts
    if not has_optimiser(parts):
        return None
    with program.factory.blamed("Making its optimiser"):
        optimiser = optimizers.get(parts.model.optimizer if parts.optimizer is None else parts.optimizer)
    optimiser = getattr(optimiser, "inner_optimizer", optimiser)
    optimiser.loss_scale_factor = None
    if isinstance(parts.scheduler, optimizers.schedules.LearningRateSchedule):
        optimiser.learning_rate = parts.scheduler
    elif parts.scheduler is not None:
        raise no_counterpart(program.factory, [f"{type(parts.scheduler).__name__}, which is no LearningRateSchedule"])
    if parts.clip_norm or parts.clip_value:
        optimiser.global_clipnorm, optimiser.clipvalue, optimiser.clipnorm = parts.clip_norm, parts.clip_value, None
    return optimiser


def read_optimiser(program: UserModel, steps: int) -> Optimiser | None:
    """Describe the job's optimiser, with its schedule for so many steps."""
    optimiser = own_optimiser(program)
    if optimiser is None:
        return None
    lacking = [name for name in ("use_ema", "gradient_accumulation_steps") if getattr(optimiser, name)]
    if type(optimiser) not in _ALGORITHMS:
        lacking.insert(0, f"the optimiser {type(optimiser).__name__}")
    if lacking:
        raise no_counterpart(program.factory, lacking)
    if not optimiser.built:
        optimiser.build(program.model.trainable_variables)
    rate = compat.schedule_of(optimiser)
    schedule = rate and getattr(rate, "__name__", type(rate).__name__)
    with program.factory.blamed("Running its schedule"):
        rates = without_steady_end(_learning_rates(optimiser, steps if schedule else 1))
    momenta = np.array([getattr(optimiser, "beta_1", getattr(optimiser, "momentum", 0))], np.float64)
    settings = {ours: getattr(optimiser, key) for key, ours in _SETTINGS.items() if hasattr(optimiser, key)}
    by_decay: dict[float, list[tuple[str]]] = {}
    for name, variable in named_variables(program.model).items():
        if variable.trainable:
            decay = optimiser.weight_decay if optimiser.weight_decay and compat.decays(optimiser, variable) else 0.0
            by_decay.setdefault(decay, []).append((name,))
    groups = [
        Group(tuple(names), rates, momenta, weight_decay=decay, decoupled=True, **settings)
        for decay, names in by_decay.items()
    ]
    clippings = [Clipping(kind, limit) for key, kind in _CLIPS.items() if (limit := getattr(optimiser, key))]
    return Optimiser(_ALGORITHMS[type(optimiser)], tuple(groups), "tf", next(iter(clippings), None), schedule)


def _learning_rates(optimiser: optimizers.Optimizer, steps: int) -> list[float]:
    """Return the learning rate of each step, in the shortest decimals that give its float32."""

    def rate_at(step: tf.Tensor) -> tf.Tensor:
        optimiser.iterations.assign(step)
        return tf.cast(optimiser.learning_rate, tf.float32)

    all_rates = tf.function(
        lambda: tf.map_fn(rate_at, tf.range(steps), fn_output_signature=tf.float32, parallel_iterations=1)
    )
    return [float(str(rate)) for rate in all_rates().numpy()]
