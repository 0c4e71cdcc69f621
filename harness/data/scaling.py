"""`Scaling`, which standardises each channel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.data.store import blocks
from harness.data.windows import Windows
from harness.errors import InputError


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
        """Return the scaling of the rows in these windows' segments. Pass the training windows alone.

        Missing values do not count. A channel that has no other is left as it is.
        """
        if not len(windows.starts):
            raise InputError("There are no windows to fit a scaling to. Pass the training windows.")

        def training_rows() -> Iterator[np.ndarray]:
            for start, length in zip(windows.starts, windows.lengths, strict=True):
                yield from blocks(windows.values[start : start + length])

        # Sums are taken around the first value, so that a large offset costs no digits and a constant gives exactly 0.
        origin = _first_values(training_rows(), windows.values.shape[1])
        total = np.zeros_like(origin)
        squares = np.zeros_like(origin)
        count = np.zeros(len(origin), np.int64)
        for block in training_rows():
            centred = block - origin
            count += len(block)
            if not np.isfinite(block).all():
                is_missing = ~np.isfinite(block)
                centred[is_missing] = 0
                count -= is_missing.sum(axis=0)
            total += np.einsum("rc->c", centred)
            squares += np.einsum("rc,rc->c", centred, centred)
        count = np.maximum(count, 1)
        precision = _precision(windows.values)
        deviation = np.sqrt(np.maximum(0, squares / count - (total / count) ** 2)).astype(precision)
        mean = (origin + total / count).astype(precision)
        return cls(mean.tolist(), np.where(deviation > 1e-30, deviation, 1.0).tolist())

    def of_channels(self, positions: Sequence[int]) -> "Scaling":
        """Return the scaling of these channels alone, such as those that a model predicts."""
        return Scaling([self.mean[at] for at in positions], [self.scale[at] for at in positions])

    def apply(self, values: np.ndarray) -> np.ndarray:
        """Return the values standardised. Their last axis is the channels."""
        mean, scale = self._tables_for(values)
        return (values - mean) / scale

    def invert(self, values: np.ndarray) -> np.ndarray:
        """Return standardised values in their original units. Their last axis is the channels."""
        mean, scale = self._tables_for(values)
        return values * scale + mean

    def _tables_for(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the scale as arrays. Raise where NumPy would spread one column over all channels."""
        shape = tuple(np.shape(values))
        if len(self.mean) > 1 and shape[-1:] != (len(self.mean),):
            raise InputError(
                f"The scaling is for {len(self.mean):,} channels on the last axis, but the values have the shape "
                f"{shape}. For some of the channels, use scaling.of_channels(positions)."
            )
        return np.array(self.mean, _precision(values)), np.array(self.scale, _precision(values))


def _precision(values: np.ndarray) -> type[np.floating]:
    return np.float64 if getattr(values, "dtype", None) == np.float64 else np.float32


def _first_values(parts: Iterator[np.ndarray], channels: int) -> np.ndarray:
    """Return each channel's first value that is not missing, or 0 if it has none."""
    first = np.full(channels, np.nan)
    for block in parts:
        found = block[np.isfinite(block).argmax(axis=0), np.arange(channels)]
        first = np.where(np.isfinite(first), first, found)
        if np.isfinite(first).all():
            break
    return np.where(np.isfinite(first), first, 0.0)
