"""Cutting the user's data into windows as `make_examples` is asked to, and refusing what would silently go wrong."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from harness.data import landmarks, missing
from harness.data.classes import NO_CLASS, Class
from harness.data.labelled_series import Labels
from harness.data.store import SeriesStore
from harness.data.windows import PaddedWindows, Windows, check_window, short_series_note
from harness.errors import InputError

_MISSING_CURE = "Pass missing='interpolate' to fill them or missing='split' to cut around them, or leave them out."
_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Recipe:
    """How data is read and cut. Other data for the same model follows the same recipe."""

    window: int | None
    """None if each series is one example."""
    stride: int
    horizon: int
    """How many rows after its inputs an example predicts, or 0."""
    pad: bool | None
    missing: str | None
    labels: Any = None
    """Where the data has its labels, if it has them itself."""
    reading: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_window(1 if self.window is None else self.window, self.stride)
        if self.horizon and self.window is None:
            raise InputError("A forecast needs a window: the number of rows from which it predicts.")
        if self.horizon and self.pad:
            raise InputError("A forecast needs whole windows, so it cannot be padded. Leave out pad.")
        if self.window is None and self.stride != 1:
            raise InputError("A stride needs a window. Without one, each series is one example.")


class Cut(NamedTuple):
    windows: Windows
    """Each holds an example's inputs, and then its horizon."""
    classes: list[Class]
    warnings: list[str]


def cut(store: SeriesStore, labels: Labels | None, recipe: Recipe) -> Cut:
    """Return the windows of the store, each with its class if there are labels."""
    starts, lengths = _usable_runs(store, labels, recipe)
    owners = np.searchsorted(store.offsets, starts, "right") - 1
    windows = _windows(store, starts, lengths, recipe)
    warnings = [note] if (note := _short_series(windows, _piece_names(store, starts, owners), recipe)) else []
    if labels is None:
        return Cut(windows, [], warnings)
    numbers = (
        _window_labels(windows, labels, recipe) if labels.are_per_row else labels.numbers[owners].repeat(windows.counts)
    )
    return Cut(dataclasses.replace(windows, labels=numbers), labels.classes, warnings)


def fills_undetected(store_columns: list[str], recipe: Recipe) -> bool:
    """Return whether the data is landmarks whose missing values are undetected points, which batches hold as 0."""
    return recipe.missing is None and not recipe.horizon and bool(landmarks.points_of(store_columns))


def _usable_runs(store: SeriesStore, labels: Labels | None, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row and the length of each run of rows that can be used. Raise if one is missing unasked."""
    unlabelled = np.zeros(0, np.int64) if labels is None else np.flatnonzero(labels.numbers == NO_CLASS)
    if labels and len(unlabelled) and not (labels.are_per_row and recipe.missing == "split"):
        place = missing.place_of_row(store, unlabelled[0]) if labels.are_per_row else store.names[unlabelled[0]]
        cure = "Pass missing='split' to cut the series around them" if labels.are_per_row else "Leave those series out"
        raise InputError(f"{len(unlabelled):,} labels are missing, the first in {place}. {cure}, or fill them in.")
    if recipe.missing == "split":
        starts, lengths = missing.runs_around(store, np.union1d(missing.incomplete_rows(store.values), unlabelled))
        if not len(starts):
            raise InputError("Every row misses a value, so missing='split' leaves nothing. Leave such columns out.")
        return starts, lengths
    if recipe.missing != "keep" and not fills_undetected(store.columns, recipe):
        missing.refuse(store, _MISSING_CURE)
    return store.offsets[:-1], store.lengths


def _windows(store: SeriesStore, starts: np.ndarray, lengths: np.ndarray, recipe: Recipe) -> Windows:
    if recipe.window is not None:
        kind = PaddedWindows if recipe.pad else Windows
        return kind(store.values, starts, lengths, int(recipe.window + recipe.horizon), int(recipe.stride))
    shortest, longest = int(lengths.min()), int(lengths.max())
    if recipe.pad is False and shortest < longest:
        raise InputError(f"The series have {shortest:,} to {longest:,} rows. Train with pad=True, or with a window.")
    kind = PaddedWindows if recipe.pad or shortest < longest else Windows
    return kind(store.values, starts, lengths, longest, longest)


def _piece_names(store: SeriesStore, starts: np.ndarray, owners: np.ndarray) -> list[str]:
    first_rows = starts - store.offsets[owners]
    return [
        f"{store.names[owner]} from row {row + 1:,}" if row else store.names[owner]
        for owner, row in zip(owners, first_rows, strict=True)
    ]


def _short_series(windows: Windows, names: list[str], recipe: Recipe) -> str | None:
    """Return a warning of the series that are too short for a window. Raise if they hold most of the data."""
    note = short_series_note(windows, names)
    lost_share = windows.lengths[windows.too_short].sum() / windows.lengths.sum()
    if note is None or (recipe.missing == "split" and lost_share < _NEGLIGIBLE_SHARE):  # scraps between gaps
        return None
    if recipe.horizon:
        note += f" Those rows include the horizon of {recipe.horizon:,}."
    else:
        note += " pad=True pads them, and without a window each series is taken whole."
    if not len(windows) or (lost_share > 0.5 and recipe.pad is None and not recipe.horizon):
        raise InputError(note)
    return note


def _window_labels(windows: Windows, labels: Labels, recipe: Recipe) -> np.ndarray:
    """Return the label of each window's last row, which is all that a model that runs live could know."""
    first_rows = windows.first_rows(np.arange(len(windows)))
    last_rows = first_rows + (windows.own_lengths if isinstance(windows, PaddedWindows) else windows.window) - 1
    if recipe.window is None:
        changes = np.cumsum(np.diff(labels.numbers, prepend=0) != 0)
        if (changes[last_rows] != changes[first_rows]).any():
            raise InputError("The label changes within a series. Pass a window: each then has that of its last row.")
    numbers: np.ndarray = labels.numbers[last_rows]
    return numbers
