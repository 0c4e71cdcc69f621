"""A user's Keras job in float64, as the reference that parity holds two Keras jobs to."""

import traceback
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.windows import Batch
from harness.model.generated_workload import GeneratedSettings, GeneratedWorkload
from harness.workloads.contract import Twin
from harness.workloads.reference import Pass, in_precision, near_zero
from harness.workloads.signatures import Tensors
from models_tf import compat, layer_map
from models_tf.runtime.updater import slots_beside


class ModelReference:
    def __init__(self, workload: GeneratedWorkload, settings: GeneratedSettings) -> None:
        self.workload = workload
        self.settings = settings.changed(workload.parity_changes)
        self.twins: dict[str, Twin] = {}
        self.takes_float64 = True

    def run(self, weights: Tensors, batch: Batch, training: bool, trace: bool) -> Pass:
        """Run one pass in the precision of the weights, or in float32 if the user's code insists on that."""
        if self.takes_float64 and any(value.dtype == np.float64 for value in weights.values()):
            try:
                return self._run("float64", weights, batch, training, trace)
            except Exception:  # mixing two types fails in many ways
                traceback.print_exc()
                self.takes_float64 = False
        return self._run("float32", weights, in_precision(batch, np.float32), training, trace)

    def _twin(self, dtype: str) -> Twin:
        """Return the twin that the factory makes while this is Keras's default type."""
        if dtype not in self.twins:
            keras.backend.clear_session()  # so that its layers get the same names again
        keras.config.set_floatx(dtype)
        keras.config.set_dtype_policy(dtype)
        if dtype not in self.twins:
            self.twins[dtype] = self.workload.twin("tf", self.settings, "eager")
        return self.twins[dtype]

    def _run(self, dtype: str, weights: Tensors, batch: Batch, training: bool, trace: bool) -> Pass:
        twin = self._twin(dtype)
        assert twin.slots is not None and twin.trace is not None and twin.outputs is not None
        slots, variables = twin.slots(), twin.model.trainable_variables
        layer_map.write(slots, weights)
        inputs = twin.model_input({name: tf.constant(value) for name, value in batch.items()})
        near_ties = 0

        def count_near_ties(op: str, given: Any, results: Any) -> None:
            nonlocal near_ties
            if "Relu" in op and tf.executing_eagerly():
                near_ties += near_zero(np.asarray(given[0]))

        with tf.GradientTape() as tape, compat.watching_ops(count_near_ties):
            loss = twin.model(inputs, training=training)
        found = tape.gradient(loss, variables, unconnected_gradients="zero") if training else []
        gradients = (
            layer_map.read(slots_beside(slots, variables, list(map(tf.convert_to_tensor, found)))) if found else {}
        )
        return Pass(
            loss=float(loss),
            outputs=loss.numpy() if training else twin.outputs(inputs),
            gradients=gradients,
            statistics=layer_map.read({name: slot for name, slot in slots.items() if not slot.variable.trainable}),
            near_ties=near_ties,
            layer_outputs={call.layer: call.outputs for call in twin.trace(inputs)} if trace else {},
        )
