"""The siamese text model in Keras, from stock layers."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from harness.workloads.builtin.siamese.description import SiameseSettings
from harness.workloads.contract import Twin
from models_tf.twins.losses import contrastive


def twin(settings: SiameseSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    return Twin(siamese_model(**settings.model_arguments()), contrastive)


def siamese_model(
    vocabulary: int = 5000,
    tokens: int = 32,
    embedding: int = 32,
    filters: Sequence[int] = (32, 32, 32, 32),
    kernels: Sequence[int] = (2, 3, 4, 5),
    dense: Sequence[int] = (64, 32, 16),
    dropout: float = 0.02,
) -> keras.Model:
    """Return a new model of how much two texts differ.

    The model maps (batch, tokens, 2) token numbers to each pair's energy: the squared distance between what one
    convolutional tower makes of the two texts.

    Args:
        vocabulary: The number of different tokens.
        tokens: The length of each text.
        embedding: The number of features of each token.
        filters: The number of filters of each convolution. Pooling halves the length after each.
        kernels: How many tokens each convolution sees, with one entry for each of `filters`.
        dense: The sizes of the dense layers after the convolutions.
        dropout: The dropout rate after each convolution and between the dense layers.
    """
    pairs = keras.Input((tokens, 2), dtype="int32")
    # Both texts go through the tower as one batch.
    texts = ops.concatenate([pairs[:, :, 0], pairs[:, :, 1]], 0)
    h = layers.Embedding(vocabulary, embedding, name="embedding")(texts)
    for number, (count, kernel) in enumerate(zip(filters, kernels, strict=True)):
        h = layers.Conv1D(count, kernel, padding="same", activation="relu", name=f"convolutions_{number}")(h)
        h = layers.MaxPooling1D(2)(layers.Dropout(dropout)(h))
    h = layers.Flatten()(h)
    for number, units in enumerate(dense):
        layer = layers.Dense(units, name=f"dense_{number}")
        if number > 0:
            h = layers.Dropout(dropout)(ops.relu(h))
        h = layer(h)
    halves = ops.reshape(h, (2, -1, dense[-1]))
    return keras.Model(pairs, ops.sum(ops.square(halves[0] - halves[1]), 1), name="siamese")
