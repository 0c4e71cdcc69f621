"""`Recordings`: series that a codec goes through from end to end, and the totals of what it made of them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from harness.data.windows import Windows

MOST_FRAMES = 100_000
STRETCH_FRAMES = 10_000
_CANDIDATES_AT_ONCE = 2**14

Coder = Callable[[np.ndarray], Iterator[tuple[np.ndarray, np.ndarray]]]
"""Takes (batch, time, channels), and yields the outputs and the indices of each frame."""


@dataclass
class CodecTotals:
    """What has been encoded so far, in standardised units."""

    counts: list[int]
    """How often each vector of the codebook was chosen."""
    squared_error: float = 0.0
    squared_signal: float = 0.0
    values: int = 0

    @property
    def distortion(self) -> float:
        return self.squared_error / self.values

    def add(self, x: np.ndarray, outputs: np.ndarray, indices: np.ndarray) -> None:
        self.squared_error += float(np.square(outputs - x, dtype=np.float64).sum())
        self.squared_signal += float(np.square(x, dtype=np.float64).sum())
        self.values += x.size
        for index, count in zip(*np.unique(indices, return_counts=True), strict=True):
            self.counts[index] += int(count)


@dataclass(frozen=True)
class Recordings:
    series: list[np.ndarray]
    """Each is (time, channels)."""
    is_whole: bool = True
    """False if they are only a sample of the data."""

    @classmethod
    def of(cls, windows: Windows, most_frames: int = MOST_FRAMES) -> "Recordings":
        """Return the segments that these windows lie in or, if those hold too many frames, a fixed sample of them."""
        spans = [(start, start + length) for start, length in zip(windows.starts, windows.lengths, strict=True)]
        is_whole = bool(windows.lengths.sum() <= most_frames)
        if not is_whole:
            spans = [
                (at, min(at + STRETCH_FRAMES, end)) for start, end in spans for at in range(start, end, STRETCH_FRAMES)
            ]
            spans = [spans[at] for at in np.random.default_rng(0).permutation(len(spans))]
            frames = np.cumsum([end - start for start, end in spans])
            spans = spans[: np.searchsorted(frames, most_frames) + 1]
        return cls([np.asarray(windows.values[start:end], np.float32) for start, end in spans], is_whole)

    @property
    def frames(self) -> int:
        return sum(map(len, self.series))

    def rows(self) -> np.ndarray:
        return np.concatenate(self.series)

    def code(self, coder: Coder, codebook_size: int) -> CodecTotals:
        totals = CodecTotals([0] * codebook_size)
        for series, coded in zip(self.series, self.coded(coder, codebook_size), strict=True):
            totals.add(series, *coded)
        return totals

    def coded(self, coder: Coder, codebook_size: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the outputs and the indices of each series. Those of similar lengths run side by side."""
        results = {}
        for numbers in self._batches(max(1, _CANDIDATES_AT_ONCE // codebook_size)):
            batch = [self.series[number] for number in numbers]
            x = np.stack([np.pad(each, ((0, len(batch[-1]) - len(each)), (0, 0))) for each in batch])
            outputs, indices = (np.stack(frames, 1) for frames in zip(*coder(x), strict=True))
            for at, (number, each) in enumerate(zip(numbers, batch, strict=True)):
                results[number] = outputs[at, : len(each)], indices[at, : len(each)]
        return [results[number] for number in range(len(self.series))]

    def _batches(self, size: int) -> Iterator[list[int]]:
        """Yield the numbers of series that are within twice each other's length, the longest last."""
        by_length = sorted(range(len(self.series)), key=lambda number: len(self.series[number]))
        for _, similar in itertools.groupby(by_length, lambda number: len(self.series[number]).bit_length()):
            numbers = list(similar)
            yield from (numbers[at : at + size] for at in range(0, len(numbers), size))
