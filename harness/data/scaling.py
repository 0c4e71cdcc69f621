"""Standardising channels, with statistics from the training rows alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from harness.data.store import blocks
from harness.data.windows import Windows


@dataclass(frozen=True)
class Scaling:
    """`(x - mean) / scale` for each channel. A constant channel has the scale 1."""

    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, windows: Windows) -> "Scaling":
        def training_rows() -> Iterator[np.ndarray]:
            for start, length in zip(windows.starts, windows.lengths, strict=True):
                yield from blocks(windows.values[start : start + length])

        # Sums are taken around the first row, so that a large offset costs no digits and a constant gives exactly 0.
        origin = next(training_rows())[0].astype(np.float64)
        total, squares, count = np.zeros_like(origin), np.zeros_like(origin), int(windows.lengths.sum())
        for block in training_rows():
            centred = block - origin
            total += np.einsum("rc->c", centred)
            squares += np.einsum("rc,rc->c", centred, centred)
        deviation = np.sqrt(np.maximum(0, squares / count - (total / count) ** 2)).astype(np.float32)
        mean = (origin + total / count).astype(np.float32)
        return cls(mean.tolist(), np.where(deviation > 1e-30, deviation, 1.0).tolist())

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - np.array(self.mean, np.float32)) / np.array(self.scale, np.float32)

    def invert(self, values: np.ndarray) -> np.ndarray:
        return values * np.array(self.scale, np.float32) + np.array(self.mean, np.float32)
