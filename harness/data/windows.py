"""`Windows`: the examples that are cut from series, and their split into training and validation."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.data.limits import MAX_WINDOW
from harness.data.permutation import TABLE_LIMIT
from harness.data.store import SeriesStore
from harness.errors import InputError

Batch = dict[str, np.ndarray]
"""The examples as `x`, of shape (batch, time, channels), and their labels as `y` if they have any."""


@dataclass(frozen=True)
class Windows:
    """Numbered windows of equal length over some series. Get them from `Windows.over`.

    A window is only an offset into `values`, so memory grows with neither the windows' length nor their overlap. Each
    lies inside one segment, which is a series or a part of one.

    Args:
        values: The rows of all series, as one array of rows by channels.
        starts: The row of `values` at which each segment starts.
        lengths: How many rows each segment has.
        window: How many rows each window has.
        stride: How many rows lie between the start of one window and that of the next.
        labels: One entry for each window, which batches carry as `y`.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    window: int
    stride: int
    labels: np.ndarray | None = None

    @classmethod
    def over(cls, store: SeriesStore, window: int, stride: int | None = None) -> "Windows":
        """Return the windows of `window` rows, `stride` rows apart, in each of the store's series.

        Without a stride they do not overlap. A series that is shorter than the window gives none.
        """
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
        """How many windows there are up to the end of each segment."""
        return np.cumsum(self.counts)

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self._ends) else 0

    @property
    def too_short(self) -> np.ndarray:
        """The numbers of the segments that hold no window."""
        return np.flatnonzero(self.counts == 0)

    def first_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the row of `values` at which each of the numbered windows starts."""
        if len(self) <= TABLE_LIMIT:  # a look-up takes a tenth of the time of a search
            return self._all_first_rows[indices]
        return self._search_first_rows(indices)

    @cached_property
    def _all_first_rows(self) -> np.ndarray:
        return self._search_first_rows(np.arange(len(self)))

    def _search_first_rows(self, indices: np.ndarray) -> np.ndarray:
        origins = self.starts - (self._ends - self.counts) * self.stride
        return origins[np.searchsorted(self._ends, indices, "right")] + indices * self.stride

    def take(self, indices: np.ndarray) -> Batch:
        """Return a copy of the numbered windows as `x`, with their labels as `y`."""
        batch = {"x": self.values[self.first_rows(indices)[:, None] + np.arange(self.window)]}
        return batch if self.labels is None else {**batch, "y": self.labels[indices]}

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        """Yield all windows in stored order, as `take` returns them. The last batch may be smaller."""
        for start in range(0, len(self), batch_size):
            yield self.take(np.arange(start, min(start + batch_size, len(self))))

    def split(self, validation: float, seed: int = 0) -> tuple["Windows", "Windows"]:
        """Return training windows and validation windows that share no row.

        If most rows lie in series that are long enough, each of those gives its end to validation. Otherwise, and
        whenever there are labels, whole series are held out.

        Args:
            validation: The share to hold out, at least 0 and below 1.
            seed: Chooses the series, where whole ones are held out.
        """
        if not 0 <= validation < 1:
            raise InputError("The validation share must be at least 0 and below 1.")
        usable = np.flatnonzero(self.counts)
        starts = self.starts[usable]
        lengths = self.lengths[usable]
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
        count = round(len(usable) * validation)
        if validation:
            count = max(count, 1)
        count = min(count, len(usable) - 1)  # one series at least is left for training
        held_out = np.sort(np.random.default_rng(seed).permutation(usable)[:count])
        return self._segments(np.setdiff1d(usable, held_out)), self._segments(held_out)

    def _segments(self, chosen: np.ndarray) -> "Windows":
        """Return the windows of the chosen segments alone."""
        kept = np.isin(np.arange(len(self.starts)), chosen)
        labels = None if self.labels is None else self.labels[np.repeat(kept, self.counts)]
        return dataclasses.replace(self, starts=self.starts[kept], lengths=self.lengths[kept], labels=labels)
