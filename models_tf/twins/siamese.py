"""The siamese twin, from stock layers."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from harness.workloads.builtin.siamese.description import SiameseSettings
from harness.workloads.contract import Twin
from models_tf.twins.losses import contrastive


def twin(settings: SiameseSettings, mode: str) -> Twin:
    sizes = settings.embedding, settings.filters, settings.kernels, settings.dense
    return Twin(siamese_model(settings.vocabulary, settings.window, *sizes, settings.dropout), contrastive)


def siamese_model(
    vocabulary: int = 5000,
    tokens: int = 32,
    embedding: int = 32,
    filters: Sequence[int] = (32, 32, 32, 32),
    kernels: Sequence[int] = (2, 3, 4, 5),
    dense: Sequence[int] = (64, 32, 16),
    dropout: float = 0.02,
) -> keras.Model:
    """Maps (batch, tokens, 2) token numbers to the energy of each pair."""
    pairs = keras.Input((tokens, 2), dtype="int32")
    # Both texts go through the tower as one batch.
    h = layers.Embedding(vocabulary, embedding, name="embedding")(ops.concatenate([pairs[:, :, 0], pairs[:, :, 1]], 0))
    for number, (count, kernel) in enumerate(zip(filters, kernels, strict=True)):
        h = layers.Conv1D(count, kernel, padding="same", activation="relu", name=f"convolutions_{number}")(h)
        h = layers.MaxPooling1D(2)(layers.Dropout(dropout)(h))
    h = layers.Flatten()(h)
    for number, units in enumerate(dense):
        h = layers.Dense(units, name=f"dense_{number}")(layers.Dropout(dropout)(ops.relu(h)) if number else h)
    halves = ops.reshape(h, (2, -1, dense[-1]))
    return keras.Model(pairs, ops.sum(ops.square(halves[0] - halves[1]), 1), name="siamese")
