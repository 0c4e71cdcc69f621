"""`Windows`: the examples that are cut from series."""

import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from harness.data import splitting
from harness.data.classes import numbered_classes
from harness.data.limits import MAX_WINDOW
from harness.data.permutation import TABLE_LIMIT
from harness.data.store import SeriesStore
from harness.errors import InputError, listed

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

    def __post_init__(self) -> None:
        if self.labels is None:
            return
        object.__setattr__(self, "labels", np.asarray(self.labels))
        if self.labels.shape[:1] != (len(self),):
            raise InputError(
                f"The labels have the shape {self.labels.shape}, but there are {len(self):,} windows, and each needs "
                "one. For a label for each row or each series, use twinbench.make_examples."
            )

    @classmethod
    def over(cls, store: SeriesStore, window: int, stride: int | None = None) -> "Windows":
        """Return the windows of `window` rows, `stride` rows apart, in each of the store's series.

        Without a stride they do not overlap. A series that is shorter than the window gives none, with a warning. If
        the store has `labels`, each window has the number of its series' label among the sorted labels.
        """
        windows = cut_windows(store, window, stride)
        if note := short_series_note(windows, store.names):
            warnings.warn(f"{note} twinbench.make_examples can pad them.", stacklevel=2)
        if store.labels is None:
            return windows
        numbers, _ = numbered_classes(store.labels)
        return dataclasses.replace(windows, labels=np.repeat(numbers, windows.counts))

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
        whenever there are labels, whole series are held out. If that leaves a class on one side alone, the windows are
        split class by class. A warning names any class that is too rare even for that.

        Args:
            validation: The share to hold out, at least 0 and below 1.
            seed: Chooses the series, where whole ones are held out.
        """
        train, held_out = splitting.split(self, validation, seed)
        if (
            validation
            and splitting.are_classes(self.labels)
            and (note := splitting.lost_classes_note(self, train, held_out))
        ):
            warnings.warn(note, stacklevel=2)
        return train, held_out


class PaddedWindows(Windows):
    """Windows of which a segment that is too short still gives one. That one ends with its segment."""

    @cached_property
    def counts(self) -> np.ndarray:
        return np.maximum(1, (self.lengths - self.window) // self.stride + 1)

    @cached_property
    def own_lengths(self) -> np.ndarray:
        """How many rows each window has without its padding."""
        return np.repeat(np.minimum(self.lengths, self.window), self.counts)

    def take(self, indices: np.ndarray, frames: int | None = None) -> Batch:
        """Return the numbered windows padded with 0 to `frames` rows, with a `mask` that is true at their own."""
        offsets = np.arange(frames or self.window)
        mask = offsets < self.own_lengths[indices, None]
        x = self.values[self.first_rows(indices)[:, None] + offsets * mask]
        x[~mask] = 0
        batch = {"x": x, "mask": mask}
        return batch if self.labels is None else {**batch, "y": self.labels[indices]}


def check_window(window: int, stride: int) -> None:
    are_whole = isinstance(window, int | np.integer) and isinstance(stride, int | np.integer)
    if not are_whole or not 1 <= window <= MAX_WINDOW or stride < 1:
        raise InputError(f"The window must be 1 to {MAX_WINDOW:,} rows, and the stride at least 1.")


def cut_windows(store: SeriesStore, window: int, stride: int | None = None) -> Windows:
    """Return what `Windows.over` does, but with no labels and no warning."""
    stride = window if stride is None else stride
    check_window(window, stride)
    if window > store.lengths.max():
        raise InputError(
            f"The window of {window:,} rows is longer than every series; the longest has "
            f"{store.lengths.max():,}. Pass a --window of at most that."
        )
    return Windows(store.values, store.offsets[:-1], store.lengths, window, stride)


def short_series_note(windows: Windows, names: Sequence[str]) -> str | None:
    """Return sentences on the segments that hold no window, if there are any. `names` has one for each segment."""
    short = windows.too_short
    if not len(short):
        return None
    lengths = windows.lengths
    return (
        f"{len(short):,} of {len(lengths):,} series are shorter than the window of {windows.window:,} rows "
        f"and are not used: {listed((names[index] for index in short), 3)}. They hold "
        f"{lengths[short].sum() / lengths.sum():.1%} of the rows, and the longest of them has "
        f"{lengths[short].max():,}. A shorter window would use more."
    )
