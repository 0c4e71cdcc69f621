"""A twin with given weights, for inference on NumPy arrays."""

from typing import Any

import numpy as np
import torch

from harness.workloads.contract import EXPORT_MODE
from harness.workloads.description import Tensors, TrainableWorkload
from models_torch import layer_map


class Predictor:
    def __init__(self, workload: TrainableWorkload, settings: Any, weights: Tensors) -> None:
        self.model = workload.twin("torch", settings, EXPORT_MODE).model.eval()
        layer_map.write(layer_map.slots(self.model), weights)

    @torch.inference_mode()
    def call(self, method: str, *arrays: np.ndarray) -> Any:
        result = getattr(self.model, method)(*map(torch.tensor, arrays))
        return {name: tensor.numpy() for name, tensor in result.items()} if isinstance(result, dict) else result.numpy()
