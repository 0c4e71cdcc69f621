"""Training a twin as most people do: with Keras's `compile` and `fit`."""

from typing import Any

import keras
import tensorflow as tf

from harness.workloads.contract import AfterStep, Twin
from harness.workloads.job import Job
from models_tf.runtime.feeder import Feeder
from models_tf.runtime.trainer import LoopTrainer


class _Objective(keras.Model):
    """The twin and its loss under Keras's stock `train_step`."""

    def __init__(self, twin: Twin, feeder: Feeder) -> None:
        super().__init__(name="objective", dtype="float32")
        self.inner = twin.model
        self.model_input = twin.model_input
        self.twin_loss = twin.loss
        self.finish = feeder.finish
        # `fit` only reports a running mean.
        self.last_loss = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.built = True

    def call(self, batch: dict[str, tf.Tensor], training: bool = False) -> tf.Tensor:
        batch = self.finish(batch)
        outputs = self.inner(self.model_input(batch), training=training)
        return self.twin_loss(tf.cast(outputs, tf.float32), batch)

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> tf.Tensor:
        self.last_loss.assign(y_pred)
        return y_pred


class _Relay(keras.callbacks.Callback):
    def __init__(self, after_step: AfterStep) -> None:
        super().__init__()
        self.after_step = after_step

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.model.stop_training = not self.after_step(self.model.last_loss.value.read_value())


class FitTrainer(LoopTrainer):
    def __init__(self, job: Job, mode: str) -> None:
        super().__init__(job, mode)
        self.input_wait_s = None
        self.traces = 0
        self.objective = _Objective(self.twin, self.feeder)
        self.objective.compile(self.optimiser, jit_compile="auto" if self.twin.supports_xla else False)
        stock_step = self.objective.train_step

        def counted_step(data: Any) -> Any:
            self.traces += 1  # Python runs only while tracing
            return stock_step(data)

        self.objective.train_step = counted_step

    def run(self, after_step: AfterStep, first_epoch: int = 0) -> None:
        # Each batch knows its epoch, so to Keras the whole run is one. It reads the batch size from the first input.
        def keyed(batch: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            return {**batch, "batch": tf.nest.flatten(self.twin.model_input(batch))[0]}

        self.objective.fit(
            self.feeder.batches(first_epoch).map(keyed).prefetch(2),
            shuffle=False,
            verbose=0,
            callbacks=[_Relay(after_step)],
        )

    def compilations(self) -> int:
        return self.traces

    def compiler_flags(self) -> dict[str, Any]:
        return {"jit_compile": True} if self.objective.jit_compile else {}

    def notes(self) -> list[str]:
        compiler = "XLA" if self.objective.jit_compile else "a graph without XLA"
        choice = f"Keras chose {compiler}" if self.twin.supports_xla else "XLA is off, as it cannot compile this loss"
        return [f"{choice}. fit fetches batches inside its graph, so its input wait cannot be seen."]
