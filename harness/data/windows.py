"""Windows as views of a flat array: memory depends on neither their length nor their overlap."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.data.limits import MAX_WINDOW
from harness.data.store import SeriesStore
from harness.errors import InputError

Batch = dict[str, np.ndarray]


@dataclass(frozen=True)
class Windows:
    """Every window of `window` rows, `stride` apart, inside the segments `values[start:start + length]`."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    window: int
    stride: int
    labels: np.ndarray | None = None
    """One row for each window, or None."""

    @classmethod
    def over(cls, store: SeriesStore, window: int, stride: int | None = None) -> "Windows":
        """The windows of a store's series. Without a stride they do not overlap."""
        stride = window if stride is None else stride
        if not 1 <= window <= MAX_WINDOW or stride < 1:
            raise InputError(f"The window must be 1 to {MAX_WINDOW:,} rows, and the stride at least 1.")
        if window > store.lengths.max():
            raise InputError(
                f"The window of {window:,} rows is longer than every series; the longest has "
                f"{store.lengths.max():,}. Pass a --window of at most that."
            )
        return cls(store.values, store.offsets[:-1], store.lengths, window, stride)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many windows each segment holds."""
        return np.maximum(0, (self.lengths - self.window) // self.stride + 1)

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.counts)

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    @property
    def too_short(self) -> np.ndarray:
        """The segments that hold no window."""
        return np.flatnonzero(self.counts == 0)

    def first_rows(self, indices: np.ndarray) -> np.ndarray:
        """The row of `values` at which each numbered window starts."""
        origins = self.starts - (self._ends - self.counts) * self.stride
        return origins[np.searchsorted(self._ends, indices, "right")] + indices * self.stride

    def take(self, indices: np.ndarray) -> Batch:
        """A copy of the numbered windows as `x`, with their labels as `y`."""
        batch = {"x": self.values[self.first_rows(indices)[:, None] + np.arange(self.window)]}
        return batch if self.labels is None else {**batch, "y": self.labels[indices]}

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))

    def split(self, validation: float, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Training and validation windows that share no row.

        Long series each give their end to validation. Short ones, and labelled ones, are held out whole.
        """
        if not 0 <= validation < 1:
            raise InputError("The validation share must be at least 0 and below 1.")
        usable = np.flatnonzero(self.counts)
        starts, lengths = self.starts[usable], self.lengths[usable]
        tails = np.round(lengths * validation).astype(np.int64)
        if len(usable) == 1 and validation:
            tails = np.maximum(tails, self.window)
        divisible = (tails >= self.window) & (lengths - tails >= self.window)
        if self.labels is None and 2 * lengths[divisible].sum() > lengths.sum():
            tails = np.where(divisible, tails, 0)
            return (
                dataclasses.replace(self, starts=starts, lengths=lengths - tails),
                dataclasses.replace(self, starts=(starts + lengths - tails)[divisible], lengths=tails[divisible]),
            )
        count = min(max(round(len(usable) * validation), 1 if validation else 0), len(usable) - 1)
        held_out = np.sort(np.random.default_rng(seed).permutation(usable)[:count])
        return self._segments(np.setdiff1d(usable, held_out)), self._segments(held_out)

    def _segments(self, chosen: np.ndarray) -> "Windows":
        kept = np.isin(np.arange(len(self.starts)), chosen)
        labels = None if self.labels is None else self.labels[np.repeat(kept, self.counts)]
        return dataclasses.replace(self, starts=self.starts[kept], lengths=self.lengths[kept], labels=labels)
