"""What every reader produces: `Rows` of float32 values, and `Findings` to show to the user."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from harness.data.file_source import Source
from harness.errors import InputError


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

    def note(self, text: str) -> None:
        """Add a note, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)


def as_float32(values: np.ndarray, source: Source, name: object) -> np.ndarray:
    """Return the values as float32, with NaN for infinities and for the numbers that --na names."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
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
