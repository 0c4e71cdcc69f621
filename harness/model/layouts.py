"""The one table of weight layouts: how each torch weight becomes its neutral form, which is Keras's.

Each function only rearranges an array. Applied to element numbers, it therefore gives the way back as well.
"""

from collections.abc import Callable

import numpy as np

Layout = Callable[[np.ndarray], np.ndarray]


def dense_kernel(weight: np.ndarray) -> np.ndarray:
    """Turn torch's (outputs, inputs) into (inputs, outputs)."""
    return weight.T


def convolution_kernel(weight: np.ndarray) -> np.ndarray:
    """Turn torch's (outputs, inputs of a group, taps...) into (taps..., inputs of a group, outputs)."""
    return np.moveaxis(weight, (1, 0), (-2, -1))


def recurrent_weight(cell: str) -> Layout:
    """Return the layout of every kernel and bias of a recurrent cell: `lstm`, `gru`, or any plain one."""
    return gru_weight if cell == "gru" else dense_kernel


def gru_weight(weight: np.ndarray) -> np.ndarray:
    """Turn torch's order of gates, reset, update, new, into update, reset, new, and transpose."""
    reset, update, new = np.split(weight, 3)
    return np.concatenate([update, reset, new]).T
