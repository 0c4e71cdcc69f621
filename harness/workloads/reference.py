"""The workloads' mathematics in NumPy, in the precision of the arguments. Parity holds every arm to it in float64."""

import importlib
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import numpy as np

from harness.data.windows import Batch
from harness.workloads.contract import LayerInputs
from harness.workloads.description import Tensors, Workload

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


class Reference(Protocol):
    def run(self, settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        """With `training`, also the gradients; with `trace`, also each layer's input."""


def reference_for(workload: Workload) -> Reference:
    return cast(Reference, importlib.import_module(f"harness.workloads.builtin.{workload.module}.reference"))


def in_precision(tensors: Tensors, dtype: type) -> Tensors:
    return {name: value.astype(dtype) if value.dtype.kind == "f" else value for name, value in tensors.items()}


def near_zero(values: np.ndarray) -> int:
    """How many values are a near-tie with zero. An exact tie is the same in every precision."""
    size = np.abs(values)
    return int(((size > 1e-12 * size.max()) & (size < TIE_MARGIN * size.max())).sum())
