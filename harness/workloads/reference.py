"""What a reference is: a model's mathematics, in the precision of its arguments. Parity holds every arm to it."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from harness.data.windows import Batch
from harness.workloads.contract import LayerCall, LayerInputs, Trace
from harness.workloads.description import Tensors

TIE_MARGIN = 1e-5
"""A choice this close, relative to the values' scale, may fall either way in float32."""


@dataclass
class Pass:
    """One pass over a batch."""

    loss: float
    outputs: np.ndarray
    gradients: Tensors = field(default_factory=dict)
    statistics: Tensors = field(default_factory=dict)
    """Weights that a training pass updates by itself."""
    near_ties: int = 0
    """ReLUs, maxima and codebook choices within `TIE_MARGIN` of going the other way."""
    undecided: np.ndarray | None = None
    """The outputs that such a choice changes outright."""
    layer_inputs: LayerInputs = field(default_factory=list)
    layer_outputs: Tensors = field(default_factory=dict)

    @property
    def trace(self) -> Trace:
        calls = [LayerCall(layer, inputs=inputs) for layer, inputs in self.layer_inputs]
        return calls + [LayerCall(layer, outputs=outputs) for layer, outputs in self.layer_outputs.items()]


class Reference(Protocol):
    def run(self, settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        """Compute the loss and outputs; with `training` also the gradients, and with `trace` what each layer saw."""


def in_precision(tensors: Tensors, dtype: type) -> Tensors:
    """Return the tensors with the floating-point ones cast to `dtype`."""
    return {name: value.astype(dtype) if value.dtype.kind == "f" else value for name, value in tensors.items()}


def near_zero(values: np.ndarray) -> int:
    """Count the values that are a near-tie with zero. An exact tie is the same in every precision."""
    size = np.abs(values)
    return int(((size > 1e-12 * size.max()) & (size < TIE_MARGIN * size.max())).sum())


def nearest(targets: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each target's nearest candidate, and whether the next nearest is a near-tie.

    The candidates are (count, width), or (targets, count, width) if each target has its own.
    """
    distances = np.linalg.norm(targets[:, None] - candidates, axis=-1)
    if distances.shape[1] == 1:
        return distances.argmin(1), np.zeros(len(targets), bool)
    nearest_two = np.partition(distances, 1, axis=1)
    margin = nearest_two[:, 1] - nearest_two[:, 0]
    return distances.argmin(1), margin < TIE_MARGIN * max(np.abs(targets).max(), np.abs(candidates).max())
