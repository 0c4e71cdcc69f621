"""Keras forms for what the model `gated` in `torch_models.py` needs.

twinbench port examples/torch_models.py:gated --ops examples/keras_forms.py --dynamic batch,time
"""

import math
from typing import Any

from keras import ops

from twinbench.plugin import keras_module, keras_op

_SHIFT = 6


@keras_op("lgamma")
def log_gamma(x: Any) -> Any:
    """Stirling's series at x + 6, brought back by the recurrence. It holds for positive numbers."""
    z = x + _SHIFT
    series = (z - 0.5) * ops.log(z) - z + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (360 * z * z)) / z
    return series - sum(ops.log(x + step) for step in range(_SHIFT))


@keras_module("NoiseGate")
def noise_gate(self: Any, x: Any) -> Any:
    return ops.where(ops.abs(x) < self.threshold, 0.0, x) * self.gain
