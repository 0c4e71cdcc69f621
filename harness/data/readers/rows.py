"""What every reader produces: `Rows` of float32 values, and `Findings` to show to the user."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.data.file_source import PreciseSource, Source
from harness.errors import InputError, listed

ALL_SERIES = "all series"
"""Stands for the series in `Rows` of labels that a file keeps apart from its series."""
_MOST_NOTES = 20


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of the series called `series`. More rows of the same series may follow later."""

    series: str
    columns: list[str]
    values: np.ndarray


@dataclass
class Findings:
    """What the readers decided on the user's behalf, so that it can be shown."""

    skipped_columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sample_rates: set[float] = field(default_factory=set)

    def note(self, text: str) -> None:
        """Add a note, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)

    def all_notes(self) -> list[str]:
        """Return the notes, with one on the recordings' sample rates. If there are many, the last are only counted."""
        notes = self.notes[:_MOST_NOTES]
        if len(self.notes) > _MOST_NOTES:
            notes.append(f"There are {len(self.notes) - _MOST_NOTES:,} more such notes.")
        rates = listed(f"{rate:,g}" for rate in sorted(self.sample_rates))
        if len(self.sample_rates) > 1:
            notes.append(f"The files differ in their sample rates ({rates} Hz), and are not resampled.")
        elif rates:
            notes.append(f"Sampled at {rates} Hz.")
        return notes


def series_label(series: str, label: str, column: str = "label") -> Rows:
    """Return a whole series' label, as a reader yields it for a `LabelSource`."""
    return Rows(series, [column], np.array([[label]], object))


def refuse_table_options(source: Source, path: object) -> None:
    """Raise if the user has asked for an arrangement that this file, which has its own, cannot take."""
    if source.series_by:
        raise InputError(f"{path} says itself which rows make a series. Leave out --series-by.")
    if source.layout not in (None, "columns"):
        raise InputError(f"{path} says itself which values make a channel. Leave out --layout.")


def as_floats(values: np.ndarray, source: Source, name: object) -> np.ndarray:
    """Return the values as floats, with NaN for infinities and for the numbers that --na names.

    They are float32, unless the source is a `PreciseSource`.
    """
    if values.dtype == np.float32 and not source.na and not np.isinf(values).any():
        return values
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float64 if isinstance(source, PreciseSource) else np.float32)
        narrow[np.isinf(values)] = np.nan
        for marker in numeric_markers(source.na):
            # A marker such as -999.9 equals the data's only when it is rounded to the data's precision.
            rounded = values.dtype.type(marker) if values.dtype.kind == "f" else marker
            narrow[values == rounded] = np.nan
    if np.isinf(narrow).any():
        value = values[np.isinf(narrow)].flat[0]
        raise InputError(f"{name} holds {value}, too large for float32. Rescale it, or pass --na {value}.")
    return narrow


def numeric_markers(markers: Sequence[str]) -> list[float]:
    """Return those markers of missing values that are numbers."""
    numbers = []
    for marker in markers:
        try:
            numbers.append(float(marker.replace(",", ".")))
        except ValueError:
            continue
    return numbers
