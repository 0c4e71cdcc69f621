"""The siamese text model."""

import autograd.numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.siamese.description import MARGIN, SiameseSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, project, shifted


@differentiated
def run(settings: SiameseSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    pairs, same = len(batch["x"]), batch["y"]
    tokens = np.concatenate([batch["x"][..., 0], batch["x"][..., 1]])
    h = layers.enter("embedding", tokens)("embeddings")[tokens.astype(int)]
    for number, size in enumerate(settings.kernels):
        weight = layers.enter(f"convolutions_{number}", h)
        taps = shifted(h, (size - 1) // 2, size // 2)
        h = layers.relu(sum(project(tap, weight("kernel")[at]) for at, tap in enumerate(taps)) + weight("bias"))
        even = h.shape[1] // 2 * 2
        h = layers.maximum(h[:, 0:even:2], h[:, 1:even:2])
    h = np.reshape(h, (len(h), -1))
    for number in range(len(settings.dense)):
        h = layers.dense(f"dense_{number}", layers.relu(h) if number else h)
    energy = np.sum((h[:pairs] - h[pairs:]) ** 2, 1)
    return np.mean(same * energy + (1 - same) * layers.relu(MARGIN - energy)), energy
