"""Keras's Adam, made to compute what torch's does, and a workload's schedule in Keras."""

from typing import Any

import keras
import tensorflow as tf

from harness.workloads.schedule import scheduled_rate
from harness.workloads.settings import TrainingSettings
from harness.workloads.update_rules import TORCH_NORM_EPSILON


class Schedule(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, settings: TrainingSettings) -> None:
        self.settings = settings

    def __call__(self, step: Any) -> tf.Tensor:
        return scheduled_rate(keras.ops, self.settings, tf.cast(step, tf.float32))


class AlignedAdam(keras.optimizers.Adam):
    """Keras adds epsilon before the bias correction and torch after it. Scaling epsilon at each step removes that."""

    epsilon: Any

    def __init__(self, *arguments: Any, clip_norm: float | None = None) -> None:
        super().__init__(*arguments)
        self.clip_norm = clip_norm

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        # An embedding's gradient lists a row once for each use, and Keras would square those before adding them.
        gradients = [tf.convert_to_tensor(gradient) for gradient in grads]
        if self.clip_norm:
            norm = tf.linalg.global_norm(gradients) + TORCH_NORM_EPSILON
            gradients, _ = tf.clip_by_global_norm(gradients, self.clip_norm, use_norm=norm)
        nominal = self.epsilon
        self.epsilon = nominal * tf.sqrt(1 - self.beta_2 ** tf.cast(self.iterations + 1, tf.float32))
        try:
            super().apply(gradients, trainable_variables)
        finally:
            self.epsilon = nominal
