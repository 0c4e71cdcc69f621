"""Training a twin with a loop of our own: eagerly, as a graph, or compiled by XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.windows import Batch
from harness.workloads.contract import AfterStep, State, Trace
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from harness.workloads.recorded_job import RecordedJob
from models_tf import compat, layer_map
from models_tf.runtime.feeder import Feeder
from models_tf.runtime.job_updater import JobUpdater
from models_tf.runtime.updater import PlainAdam, Updater, slots_beside


class LoopTrainer:
    """Takes training steps in a Python loop. The mode says whether a step is traced, and whether XLA compiles it."""

    def __init__(self, job: Job, mode: str) -> None:
        settings = job.settings
        keras.utils.set_random_seed(settings.seed)
        self.mode = mode
        self.twin = job.model.twin("tf", settings, mode)
        self.model = self.twin.model
        self.feeder = Feeder(job, settings.pipeline, self.twin.pipeline)
        self.slots = self.twin.slots() if self.twin.slots else layer_map.slots(self.model)
        variables = self.model.trainable_variables
        self.updater: Updater
        if isinstance(job, RecordedJob):
            self.updater = JobUpdater(job, self.twin.own_optimiser, variables, self.slots)
        else:
            self.updater = PlainAdam(settings, variables, self.slots)
        self.optimiser = self.updater.optimiser
        self.shapes_vary = job.shapes_vary
        self.shapes_seen: set[Any] = set()
        self.input_wait_s: float | None = 0.0
        self.step = self._in_mode(self._step)
        self._evaluate = self._in_mode(self._forward)
        self._apply = self._in_mode(self._update)

    def _in_mode(self, function: Callable[..., Any]) -> Any:
        if self.mode == "eager":
            return function
        return tf.function(function, jit_compile=self.mode == "xla", reduce_retracing=self.shapes_vary)

    def _forward(self, batch: dict[str, tf.Tensor], training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        x = self.twin.model_input(batch)
        outputs = self.twin.forward(x) if self.twin.forward else self.model(x, training=training)
        outputs = tf.cast(outputs, tf.float32)
        return self.twin.loss(outputs, batch), outputs

    def _step(self, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        batch = self.feeder.finish(batch)
        with tf.GradientTape() as tape:
            loss, _ = self._forward(batch, training=True)
        self._update(tape.gradient(loss, self.model.trainable_variables))
        return loss

    def _update(self, gradients: list[tf.Tensor]) -> None:
        self.optimiser.apply(gradients, self.model.trainable_variables)

    def _step_noting_shapes(self, batch: dict[str, tf.Tensor]) -> tf.Tensor:
        self.shapes_seen.add(tuple(tuple(x.shape) for x in batch.values()))
        return self.step(batch)

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        # XLA compiles for each shape, even within one trace.
        step = self._step_noting_shapes if self.mode == "xla" and self.shapes_vary else self.step
        self.feeder.feed(self, step, after_step, first_epoch)

    def compilations(self) -> int:
        if self.mode == "eager":
            return 0
        return max(len(self.shapes_seen), int(self.step.experimental_get_tracing_count()))

    def notes(self) -> list[str]:
        return list(dict.fromkeys(self.twin.notes))

    def compiler_flags(self) -> dict[str, Any]:
        return {"jit_compile": True} if self.mode == "xla" else {}

    def load(self, state: State) -> None:
        layer_map.write(self.slots, state.weights)
        self.updater.load(state)

    def state(self) -> State:
        return self.updater.state(layer_map.read(self.slots))

    def first_gradients(self) -> Tensors:
        return self.updater.first_gradients()

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        return self.updater.learning_rates(steps)

    def parameter_count(self) -> int:
        return sum(int(np.prod(variable.shape)) for variable in self.model.trainable_variables)

    def apply(self, gradients: Tensors) -> None:
        holders = [tf.Variable(tf.zeros(variable.shape)) for variable in self.model.trainable_variables]
        layer_map.write(slots_beside(self.slots, self.model.trainable_variables, holders), gradients)
        self._apply([holder.read_value() for holder in holders])

    def evaluate(self, batch: Batch) -> tuple[float, np.ndarray]:
        loss, outputs = self._evaluate(_as_tensors(batch))
        return float(loss), outputs.numpy()

    def outputs(self, batch: Batch) -> np.ndarray:
        if self.twin.outputs is None:
            return self.evaluate(batch)[1]
        return self.twin.outputs(self.twin.model_input(_as_tensors(batch)))

    def trace(self, batch: Batch) -> Trace:
        x = self.twin.model_input(_as_tensors(batch))
        return self.twin.trace(x) if self.twin.trace else layer_map.layer_inputs(self.model, x)

    def reseed(self, seed: int) -> None:
        dropouts = (layer for layer in compat.all_layers(self.model) if hasattr(layer, "seed_generator"))
        for number, layer in enumerate(dropouts):
            layer.seed_generator.state.assign([(seed + number) % 2**31, 0])


def _as_tensors(batch: Batch) -> dict[str, tf.Tensor]:
    return {name: tf.constant(value) for name, value in batch.items()}
