"""Training a twin with a loop of our own: eagerly, as a graph, or compiled by XLA."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.windows import Batch
from harness.workloads.contract import AfterStep, Slot, State, Trace
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from models_tf import compat, layer_map
from models_tf.runtime.feeder import Feeder
from models_tf.runtime.optimiser import AlignedAdam


class LoopTrainer:
    """Takes training steps in a Python loop. The mode says whether a step is traced, and whether XLA compiles it."""

    def __init__(self, job: Job, mode: str) -> None:
        settings = job.settings
        keras.utils.set_random_seed(settings.seed)
        self.mode = mode
        self.twin = job.model.twin("tf", settings, mode)
        self.model = self.twin.model
        self.feeder = Feeder(job, settings.pipeline)
        self.optimiser = AlignedAdam(settings.learning_rate, settings.beta1, settings.beta2, settings.epsilon)
        self.optimiser.build(self.model.trainable_variables)
        self.slots = self.twin.slots() if self.twin.slots else layer_map.slots(self.model)
        self.input_wait_s: float | None = 0.0
        self.step = self._in_mode(self._step)
        self._evaluate = self._in_mode(self._forward)
        self._apply = self._in_mode(self.optimiser.apply)

    def _in_mode(self, function: Callable[..., Any]) -> Any:
        return function if self.mode == "eager" else tf.function(function, jit_compile=self.mode == "xla")

    def _forward(self, batch: dict[str, tf.Tensor], training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        x = self.twin.model_input(batch)
        outputs = self.twin.forward(x) if self.twin.forward else self.model(x, training=training)
        outputs = tf.cast(outputs, tf.float32)
        return self.twin.loss(outputs, batch), outputs

    def _step(self, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        batch = self.feeder.finish(batch)
        with tf.GradientTape() as tape:
            loss, _ = self._forward(batch, training=True)
        self.optimiser.apply(tape.gradient(loss, self.model.trainable_variables))
        return loss

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        self.feeder.feed(self, self.step, after_step, first_epoch)

    def compilations(self) -> int:
        return 0 if self.mode == "eager" else int(self.step.experimental_get_tracing_count())

    def notes(self) -> list[str]:
        return []

    def compiler_flags(self) -> dict[str, Any]:
        return {"jit_compile": True} if self.mode == "xla" else {}

    def load(self, state: State) -> None:
        layer_map.write(self.slots, state.weights)
        for moments, tensors in zip(self._moments(), (state.first_moment, state.second_moment), strict=True):
            layer_map.write(moments, {name: tensors.get(name, np.zeros(())) for name in moments})
        self.optimiser.iterations.assign(state.step)

    def state(self) -> State:
        first, second = map(layer_map.read, self._moments())
        return State(layer_map.read(self.slots), first, second, int(self.optimiser.iterations.numpy()))

    def _moments(self) -> list[dict[str, Slot]]:
        return [self._slots_in(moments) for moments in compat.adam_moments(self.optimiser)]

    def _slots_in(self, companions: list[Any]) -> dict[str, Slot]:
        """Return the neutral slots of a list that has one entry for each trainable variable."""
        by_variable = dict(zip(map(id, self.model.trainable_variables), companions, strict=True))
        trained = {name: slot for name, slot in self.slots.items() if id(slot.variable) in by_variable}
        return {
            name: dataclasses.replace(slot, variable=by_variable[id(slot.variable)]) for name, slot in trained.items()
        }

    def parameter_count(self) -> int:
        return sum(int(np.prod(variable.shape)) for variable in self.model.trainable_variables)

    def apply(self, gradients: Tensors) -> None:
        holders = [tf.Variable(tf.zeros(variable.shape)) for variable in self.model.trainable_variables]
        layer_map.write(self._slots_in(holders), gradients)
        self._apply([holder.read_value() for holder in holders])

    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        loss, outputs = self._evaluate(_as_tensors(batch))
        return float(loss), outputs.numpy()

    def trace(self, batch: Batch) -> Trace:
        x = self.twin.model_input(_as_tensors(batch))
        return self.twin.trace(x) if self.twin.trace else layer_map.layer_inputs(self.model, x)

    def reseed(self, seed: int) -> None:
        dropouts = (layer for layer in compat.all_layers(self.model) if hasattr(layer, "seed_generator"))
        for number, layer in enumerate(dropouts):
            layer.seed_generator.state.assign([(seed + number) % 2**31, 0])


def _as_tensors(batch: Batch) -> dict[str, tf.Tensor]:
    return {name: tf.constant(value) for name, value in batch.items()}
