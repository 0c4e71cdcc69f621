"""`Scaling`, which standardises each channel."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.data.store import blocks
from harness.data.windows import Windows


@dataclass(frozen=True)
class Scaling:
    """The standardisation `(x - mean) / scale`. Get one from `Scaling.fit`.

    Args:
        mean: Each channel's mean.
        scale: Each channel's standard deviation, or 1 for a constant channel.
    """

    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, windows: Windows) -> "Scaling":
        """Return the scaling of the rows in these windows' segments. Pass the training windows alone."""

        def training_rows() -> Iterator[np.ndarray]:
            for start, length in zip(windows.starts, windows.lengths, strict=True):
                yield from blocks(windows.values[start : start + length])

        # Sums are taken around the first row, so that a large offset costs no digits and a constant gives exactly 0.
        origin = next(training_rows())[0].astype(np.float64)
        total = np.zeros_like(origin)
        squares = np.zeros_like(origin)
        count = int(windows.lengths.sum())
        for block in training_rows():
            centred = block - origin
            total += np.einsum("rc->c", centred)
            squares += np.einsum("rc,rc->c", centred, centred)
        deviation = np.sqrt(np.maximum(0, squares / count - (total / count) ** 2)).astype(np.float32)
        mean = (origin + total / count).astype(np.float32)
        return cls(mean.tolist(), np.where(deviation > 1e-30, deviation, 1.0).tolist())

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return the values standardised. Their last axis is the channels."""
        return (values - np.array(self.mean, np.float32)) / np.array(self.scale, np.float32)

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Return standardised values in their original units."""
        return values * np.array(self.scale, np.float32) + np.array(self.mean, np.float32)
