"""Whether the pipelines of A and B give the same batches, as far as their shuffling and their random draws allow."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.data.windows import Batch
from harness.model.axis_orders import OutputLayout
from harness.numerics import PARITY_TOLERANCES, relative_error
from harness.workloads.recorded_job import Recording

_TOLERANCE = PARITY_TOLERANCES["float32"]
_STANDARD_ERRORS = 6
_FEWEST_FOR_STATISTICS = 8
_ROUNDING = 1e-6
_MOST_DROPPED = 0.2
_TIMES_ITS_OWN, _FEW = 2, 5


@dataclass
class DataDifferences:
    """Each recording holds two epochs if its pipeline is short enough. The arrays are paired in their order."""

    first: Recording
    second: Recording
    findings: list[str] = field(default_factory=list)
    """How far the two were shown to agree."""
    differences: list[str] = field(default_factory=list)
    error: float = 0.0
    """The largest difference between values that should be equal."""

    def __post_init__(self) -> None:
        self._compare_sizes()
        if not self.differences:
            self._compare_values(self.first.read(), self.second.read())

    def _compare_sizes(self) -> None:
        first, second = self.first, self.second
        sizes = max(first.sizes), max(second.sizes)
        counts = [each.epoch_examples for each in (first, second)]
        if sizes[0] != sizes[1]:
            self.differences.append(f"The batch size is {sizes[0]:,} against {sizes[1]:,}. Give B {sizes[0]:,}.")
        elif not _are_alike(first, second):
            self.differences.append(f"The batches are {first} against {second}. Give both the same shapes.")
        elif first.is_whole and second.is_whole and counts[0] != counts[1]:
            found = f"An epoch has {counts[0]:,} examples against {counts[1]:,}."
            if abs(counts[0] - counts[1]) < sizes[0]:
                self.findings.append(f"{found} Only one pipeline seems to drop its last, smaller batch.")
            else:
                self.differences.append(f"{found} Give both the same data.")

    def _compare_values(self, first: list[Batch], second: list[Batch]) -> None:
        error = _error_in_order(first, second)
        if error <= _TOLERANCE:
            self.error = error
            self.findings.append(f"The pipelines give the same {min(len(first), len(second)):,} first batches.")
        elif not (self.first.is_whole and self.second.is_whole):
            self.findings.append(
                "The pipelines' batches have the same shapes. Their values come in another order, and were not "
                "compared, since an epoch is too long to record."
            )
        else:
            self._compare_epochs(_epochs(self.first, first), _epochs(self.second, second))

    def _compare_epochs(self, first: list[list[Batch]], second: list[list[Batch]]) -> None:
        marks = [[_example_marks(epoch) for epoch in side[:2]] for side in (first, second)]
        fewer, more = sorted((marks[0][0], marks[1][0]), key=len)
        missing = _share_missing(fewer, more)
        # A pipeline that shuffles, and drops its last batch, misses a few of its own examples in the next epoch.
        own_missing = max(_share_missing(*side) if len(side) > 1 else 1.0 for side in marks)
        is_steady = own_missing < _MOST_DROPPED
        if not missing or (
            is_steady and missing <= _TIMES_ITS_OWN * own_missing + _FEW * bool(own_missing) / len(fewer)
        ):
            self.findings.append("The pipelines give the same examples in an epoch, in another order.")
        elif unlike := _unlike_statistics(first[0], second[0]):
            self.differences.append(f"{unlike} Look at the scaling, the files and the augmentation.")
        elif is_steady:
            self.differences.append(
                f"Each pipeline repeats its examples in every epoch, but {missing:.1%} of them are not the "
                "other's. Look at the scaling, the files, and which target goes with which input."
            )
        else:
            self.findings.append(
                "The examples change from epoch to epoch, so only their shapes, means and magnitudes were compared."
            )


def _are_alike(first: Recording, second: Recording) -> bool:
    """Return whether the arrays have the same sizes, in any order of axes. Sizes that vary need only overlap."""
    if len(first.layout.keys) != len(second.layout.keys):
        return False
    for keys in zip(first.layout.keys, second.layout.keys, strict=True):
        ranges = [_size_ranges(recording, key) for recording, key in zip((first, second), keys, strict=True)]
        if len(ranges[0]) != len(ranges[1]):
            return False
        if any(
            max(low, other_low) > min(high, other_high)
            for (high, low), (other_high, other_low) in zip(*ranges, strict=True)
        ):
            return False
    return True


def _size_ranges(recording: Recording, key: str) -> list[tuple[int, int]]:
    sides = zip(*(shapes[key] for shapes in recording.shapes), strict=True)
    return sorted((max(sizes), min(sizes)) for sizes in sides if max(sizes) > 1)


def _error_in_order(first: Sequence[Batch], second: Sequence[Batch]) -> float:
    worst = 0.0
    for one, other in zip(first, second, strict=False):
        for expected, found in zip(one.values(), other.values(), strict=True):
            expected, found = expected.astype(np.float64), found.astype(np.float64)
            worst = max(worst, relative_error(OutputLayout.closest(found, expected).apply(found), expected))
        if worst > _TOLERANCE:
            break
    return worst


def _epochs(recording: Recording, batches: list[Batch]) -> list[list[Batch]]:
    return [batches[start : start + recording.epoch_steps] for start in range(0, len(batches), recording.epoch_steps)]


def _example_marks(batches: Sequence[Batch]) -> np.ndarray:
    """Return a number for each example, sorted. It mixes all of its arrays, and ignores padding with zeros."""
    marks = []
    for batch in batches:
        arrays = [np.nan_to_num(np.atleast_1d(x).astype(np.float64)) for x in batch.values()]
        count = len(arrays[0]) if len({len(x) for x in arrays}) == 1 else 1
        mark = np.zeros(count)
        for x in arrays:
            rows = x.reshape(count, -1)
            mark = np.e * mark + (2 * np.abs(rows) + rows).sum(1)  # a sign counts, and nothing cancels
        marks.append(mark)
    return np.sort(np.concatenate(marks))


def _share_missing(marks: np.ndarray, among: np.ndarray) -> float:
    lows, highs = (np.searchsorted(among, marks * (1 + side * _ROUNDING) + side * 1e-30) for side in (-1, 1))
    return float(np.mean(lows == highs))


def _unlike_statistics(first: Sequence[Batch], second: Sequence[Batch]) -> str | None:
    """Name the first array whose mean or size differs by far more than its batches scatter."""
    if min(len(first), len(second)) < _FEWEST_FOR_STATISTICS:
        return None
    for keys in zip(first[0], second[0], strict=True):
        for name, measure in (("root mean square", lambda x: np.sqrt(np.nanmean(np.square(x)))), ("mean", np.nanmean)):
            sides = zip((first, second), keys, strict=True)
            one, other = (np.array([measure(batch[key].astype(np.float64)) for batch in side]) for side, key in sides)
            scatter = np.sqrt(one.var(ddof=1) / len(one) + other.var(ddof=1) / len(other))
            if abs(one.mean() - other.mean()) > _STANDARD_ERRORS * scatter + _TOLERANCE * np.abs(one).max():
                return f"The {name} of the {keys[0]} is {one.mean():.4g} against {other.mean():.4g}."
    return None
