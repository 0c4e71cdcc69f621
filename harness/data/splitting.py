"""Splitting windows into a training and a validation part that share no row."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from harness.errors import InputError, listed

if TYPE_CHECKING:
    from harness.data.windows import Windows

Parts = tuple["Windows", "Windows"]
"""The training windows, and the validation windows."""


def split(windows: "Windows", share: float, seed: int) -> Parts:
    """Split by place, or by class if that would leave one of the windows' classes on one side alone."""
    parts = split_by_place(windows, share, seed)
    if share and are_classes(windows.labels) and not _keeps_all_classes(windows, parts):
        return split_by_class(windows, share, seed)
    return parts


def split_by_place(windows: "Windows", share: float, seed: int) -> Parts:
    """Hold out the end of each series if there are no labels and most are long enough, and else whole series."""
    check_share(share)
    tails = _tails(windows, share) if windows.labels is None else None
    if tails is None:
        return _by_whole_series(windows, share, seed)
    starts, kept = windows.starts, windows.lengths - tails
    usable, divided = windows.counts > 0, tails > 0
    return (
        dataclasses.replace(windows, starts=starts[usable], lengths=kept[usable]),
        dataclasses.replace(windows, starts=(starts + kept)[divided], lengths=tails[divided]),
    )


def split_by_class(windows: "Windows", share: float, seed: int) -> Parts:
    """Keep each class on both sides, as far as it has the windows for that. The labels must be class numbers."""
    check_share(share)
    if not share:
        return split_by_place(windows, share, seed)
    labels, segments = _flat_labels(windows), _segment_numbers(windows)
    changes_within_series = ((labels[1:] != labels[:-1]) & (segments[1:] == segments[:-1])).any()
    if changes_within_series:
        parts = _by_ends_or_whole_series(windows, share, seed)
        if _keeps_all_classes(windows, parts):
            return parts
    generator = np.random.default_rng(seed)
    is_held_out = np.zeros(len(windows), bool)
    for members in _members_of_classes(labels):
        own_series = np.unique(segments[members])
        if len(own_series) > 1 and not changes_within_series:
            chosen = generator.permutation(own_series)[: _held_out_count(len(own_series), share)]
            is_held_out[members] = np.isin(segments[members], chosen)
        elif _can_be_divided(windows, members, share):
            is_held_out[members[-_held_out_count(len(members), share) :]] = True
    return _divided(windows, is_held_out)


def last_of_each_class(labels: np.ndarray, share: float) -> np.ndarray:
    """Return a mask of the last `share` of each class's examples. It takes one at least, but never all."""
    is_held_out = np.zeros(len(labels), bool)
    for members in _members_of_classes(labels):
        is_held_out[members[len(members) - _held_out_count(len(members), share) :]] = True
    return is_held_out


def check_share(share: float) -> None:
    if not 0 <= share < 1:
        raise InputError("The validation share must be at least 0 and below 1.")


def are_classes(labels: np.ndarray | None) -> bool:
    """Return whether each label is a class: one whole number or word, which most examples share with another."""
    if labels is None or labels.size != len(labels):
        return False
    is_discrete = labels.dtype.kind != "f" or (labels == np.round(labels)).all()
    return bool(is_discrete and 2 * len(np.unique(labels)) <= len(labels))


def lost_classes_note(
    whole: "Windows", train: "Windows", held_out: "Windows", names: Sequence[object] | None = None
) -> str | None:
    """Return sentences on the classes that a part lacks, if one does. `names` has one for each class number."""
    lacks = []
    for title, part in (("training", train), ("validation", held_out)):
        if lacking := np.setdiff1d(_flat_labels(whole), _flat_labels(part)).tolist():
            lacks.append(f"the {title} part lacks {listed(names[each] if names else each for each in lacking)}")
    if not lacks:
        return None
    return (
        f"The split cannot keep every class on both sides: {', and '.join(lacks)}. Such a class has too few examples "
        "that share no row. Add more of it, or use a shorter window."
    )


def _members_of_classes(labels: np.ndarray) -> list[np.ndarray]:
    """Return the numbers of each class's examples, in their order."""
    by_class = np.argsort(labels, kind="stable")
    return np.split(by_class, np.unique(labels[by_class], return_index=True)[1][1:])


def _flat_labels(windows: "Windows") -> np.ndarray:
    assert windows.labels is not None
    return windows.labels.reshape(-1)


def _keeps_all_classes(whole: "Windows", parts: Parts) -> bool:
    return lost_classes_note(whole, *parts) is None


def _held_out_count(count: int, share: float) -> int:
    """Return how many of so many to hold out: one at least, unless none would be left for training."""
    wanted = max(round(count * share), 1) if share else 0
    return min(wanted, count - 1)


def _can_be_divided(windows: "Windows", members: np.ndarray, share: float) -> bool:
    """Return whether one of these windows is left for training once the last ones are held out."""
    count = _held_out_count(len(members), share)
    if not count:
        return False
    first, first_held_out = _places(windows, members[[0, -count]])
    return bool(first_held_out - first >= windows.window)


def _tails(windows: "Windows", share: float) -> np.ndarray | None:
    """Return how many rows each segment's end gives to validation, or None if most rows lie in too short ones."""
    lengths, usable = windows.lengths, windows.counts > 0
    tails = np.round(lengths * share).astype(np.int64)
    if usable.sum() == 1 and share:
        tails = np.maximum(tails, windows.window)
    divisible = (tails >= windows.window) & (lengths - tails >= windows.window)
    return np.where(divisible, tails, 0) if 2 * lengths[divisible].sum() > lengths[usable].sum() else None


def _by_whole_series(windows: "Windows", share: float, seed: int) -> Parts:
    usable = np.flatnonzero(windows.counts)
    held_out = np.random.default_rng(seed).permutation(usable)[: _held_out_count(len(usable), share)]
    return _only_segments(windows, np.setdiff1d(usable, held_out)), _only_segments(windows, held_out)


def _by_ends_or_whole_series(windows: "Windows", share: float, seed: int) -> Parts:
    """Split labelled windows where unlabelled ones would be. Each keeps its place, and so its label."""
    tails = _tails(windows, share)
    if tails is None:
        return _by_whole_series(windows, share, seed)
    cuts = np.repeat(windows.starts + windows.lengths - tails, windows.counts)
    return _divided(windows, windows.first_rows(np.arange(len(windows))) >= cuts)


def _divided(windows: "Windows", is_held_out: np.ndarray) -> Parts:
    """Return the windows that share no row with a held-out one, and the held-out ones."""
    places = _places(windows, np.arange(len(windows)))
    held_out = places[is_held_out]
    overlaps = np.searchsorted(held_out, places + windows.window) - np.searchsorted(
        held_out, places - windows.window, "right"
    )
    return _only_windows(windows, np.flatnonzero(overlaps == 0)), _only_windows(windows, np.flatnonzero(is_held_out))


def _segment_numbers(windows: "Windows") -> np.ndarray:
    return np.repeat(np.arange(len(windows.counts)), windows.counts)


def _places(windows: "Windows", indices: np.ndarray) -> np.ndarray:
    """Return rising numbers for the windows, which are less than a window apart just where two share a row."""
    segments = np.searchsorted(np.cumsum(windows.counts), indices, "right")
    places: np.ndarray = indices * windows.stride + segments * windows.window
    return places


def _only_segments(windows: "Windows", chosen: np.ndarray) -> "Windows":
    kept = np.isin(np.arange(len(windows.starts)), chosen)
    labels = None if windows.labels is None else windows.labels[np.repeat(kept, windows.counts)]
    return dataclasses.replace(windows, starts=windows.starts[kept], lengths=windows.lengths[kept], labels=labels)


def _only_windows(windows: "Windows", chosen: np.ndarray) -> "Windows":
    """Return the windows with these rising numbers. Each run of them within a segment becomes a segment."""
    segments = _segment_numbers(windows)[chosen]
    begins_run = (np.diff(chosen, prepend=-2) != 1) | (np.diff(segments, prepend=-1) != 0)
    ends_run = np.roll(begins_run, -1)
    starts = windows.first_rows(chosen[begins_run])
    segment_ends = (windows.starts + windows.lengths)[segments[ends_run]]
    stops = np.minimum(windows.first_rows(chosen[ends_run]) + windows.window, segment_ends)
    labels = None if windows.labels is None else windows.labels[chosen]
    return dataclasses.replace(windows, starts=starts, lengths=stops - starts, labels=labels)
