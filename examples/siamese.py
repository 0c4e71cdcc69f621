"""One text tower, written three times. One of them has a slip that costs twenty times the arithmetic.

    twinbench doctor examples/siamese.py:intended examples/siamese.py:slipped
    twinbench port examples/siamese.py:in_torch --into examples/siamese.py:intended

Each factory imports its own framework, since no process may hold both.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

TOKENS = 540
WORDS = 5000
EMBEDDING = 200
FILTERS = (1300, 800, 500, 300)
KERNELS = (2, 3, 4, 5)
DENSE = (1250, 800, 250)


def reviews() -> tuple[np.ndarray]:
    """Return the example inputs: two texts of random token numbers."""
    return (np.random.default_rng(0).integers(WORDS, size=(2, TOKENS)),)


def keras_tower(kernels: Sequence[int]) -> Any:
    """Return the tower in Keras, with these kernel sizes for its convolutions."""
    import keras
    from keras import layers

    tower = keras.Sequential([keras.Input((TOKENS,), dtype="int32"), layers.Embedding(WORDS, EMBEDDING)])
    for filters, kernel in zip(FILTERS, kernels, strict=True):
        tower.add(layers.Conv1D(filters, kernel, padding="same", activation="relu"))
        tower.add(layers.Dropout(0.1))
        tower.add(layers.MaxPooling1D(2))
    tower.add(layers.Flatten())
    for units in DENSE:
        tower.add(layers.Dense(units, None if units == DENSE[-1] else "relu"))
    return tower


def intended() -> tuple[Any, tuple[np.ndarray]]:
    """Return the Keras tower as it was meant, and its example inputs."""
    return keras_tower(KERNELS), reviews()


def slipped() -> tuple[Any, tuple[np.ndarray]]:
    """Return the Keras tower whose third convolution got its number of filters as its kernel size too."""
    return keras_tower((KERNELS[0], KERNELS[1], FILTERS[2], KERNELS[3])), reviews()


def in_torch() -> tuple[Any, tuple[np.ndarray]]:
    """Return the intended tower in torch, and its example inputs."""
    from torch import Tensor, nn

    class Tokens(nn.Embedding):
        """An embedding with its channels first, as torch's convolutions take them."""

        def forward(self, tokens: Tensor) -> Tensor:
            return super().forward(tokens).transpose(1, 2)

    tower = nn.Sequential(Tokens(WORDS, EMBEDDING))
    width = EMBEDDING
    for filters, kernel in zip(FILTERS, KERNELS, strict=True):
        tower.extend([nn.Conv1d(width, filters, kernel, padding="same"), nn.ReLU(), nn.Dropout(0.1), nn.MaxPool1d(2)])
        width = filters
    tower.append(nn.Flatten())
    width *= TOKENS // 2 ** len(FILTERS)  # each pooling halves the length
    for units in DENSE:
        tower.extend([nn.Linear(width, units), nn.ReLU()])
        width = units
    return tower[:-1], reviews()  # without the last ReLU
