"""A twin with given weights, for inference on NumPy arrays."""

from typing import Any

import numpy as np
import torch

from harness.workloads.description import Tensors, Workload
from models_torch import neutral
from models_torch.training import twin_of


class Predictor:
    def __init__(self, workload: Workload, settings: Any, weights: Tensors) -> None:
        self.model = twin_of(workload.module, settings, "export").model.eval()
        neutral.write(neutral.slots(self.model), weights)

    @torch.inference_mode()
    def call(self, method: str, *arrays: np.ndarray) -> Any:
        result = getattr(self.model, method)(*map(torch.tensor, arrays))
        return {name: tensor.numpy() for name, tensor in result.items()} if isinstance(result, dict) else result.numpy()
