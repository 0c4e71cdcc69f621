"""The NumPy reference for the siamese text model."""

import autograd.numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.siamese.description import MARGIN, SiameseSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, project, shifted


@differentiated
def run(settings: SiameseSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    """Return the contrastive loss and each pair's energy."""
    pairs = len(batch["x"])
    same = batch["y"]
    tokens = np.concatenate([batch["x"][..., 0], batch["x"][..., 1]])
    embeddings = layers.enter("embedding", tokens)("embeddings")
    h = embeddings[tokens.astype(int)]
    for number, size in enumerate(settings.kernels):
        weight = layers.enter(f"convolutions_{number}", h)
        taps = shifted(h, (size - 1) // 2, size // 2)
        convolved = sum(project(tap, weight("kernel")[at]) for at, tap in enumerate(taps))
        h = layers.relu(convolved + weight("bias"))
        # Max pooling by two, which drops an odd last token.
        even = h.shape[1] // 2 * 2
        h = layers.maximum(h[:, 0:even:2], h[:, 1:even:2])
    h = np.reshape(h, (len(h), -1))
    for number in range(len(settings.dense)):
        if number > 0:
            h = layers.relu(h)
        h = layers.dense(f"dense_{number}", h)
    energy = np.sum((h[:pairs] - h[pairs:]) ** 2, 1)
    return np.mean(same * energy + (1 - same) * layers.relu(MARGIN - energy)), energy
