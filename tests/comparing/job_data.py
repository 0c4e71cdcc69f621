"""The examples that the jobs of both frameworks train on."""

import numpy as np


def labelled(count=48, length=8, seed=0):
    """Return series with 3 channels, and the channel whose mean is largest."""
    x = np.random.default_rng(seed).standard_normal((count, length, 3), np.float32)
    return x, x.mean(1).argmax(1)


def tokens_of_many_lengths():
    """Return batches of tokens, some padded with 0, with a class for each token."""
    generator = np.random.default_rng(0)
    batches = []
    for rows, length in ((6, 7), (6, 5), (6, 9), (4, 5)):
        tokens = generator.integers(1, 12, (rows, length))
        tokens[::2, -2:] = 0
        batches.append((tokens, tokens % 4))
    return batches
