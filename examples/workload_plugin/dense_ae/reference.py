"""The model in NumPy. An arm is timed only if it computes what this does."""

import autograd.numpy as np

from dense_ae.description import DenseAeSettings
from twinbench.plugin import Batch
from twinbench.plugin.reference import Array, Layers, differentiated


@differentiated
def run(settings: DenseAeSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    """Return the loss and the outputs. The gradients follow from these."""
    code = np.tanh(layers.dense("encoder", batch["x"]))
    outputs = layers.dense("decoder", code)
    return np.mean((outputs - batch["x"]) ** 2), outputs
