"""A twin with given weights, for inference on NumPy arrays."""

from typing import Any

import numpy as np
import tensorflow as tf

from harness.workloads.contract import EXPORT_MODE
from harness.workloads.description import Tensors, TrainableWorkload
from models_tf import layer_map


class Predictor:
    def __init__(self, workload: TrainableWorkload, settings: Any, weights: Tensors) -> None:
        self.twin = workload.twin("tf", settings, EXPORT_MODE)
        self.model = self.twin.model
        layer_map.write(layer_map.slots(self.model), weights)
        self._traced: dict[str, Any] = {}

    def call(self, method: str, *arrays: np.ndarray) -> Any:
        if method not in self._traced:
            signature = [tf.TensorSpec([None, None, *array.shape[2:]][: array.ndim], array.dtype) for array in arrays]
            bound = getattr(self.model, method)
            self._traced[method] = tf.function(lambda *tensors: bound(*tensors), input_signature=signature)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), self._traced[method](*arrays))
