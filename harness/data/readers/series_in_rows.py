"""The layout of the UCR archive, in which each row of a table is a label and then a whole series."""

from collections.abc import Iterator

import numpy as np

from harness.data.readers.rows import Findings, Rows

_FEWEST_STEPS_FOR_A_HINT = 3


def row_series(values: np.ndarray, first_number: int, findings: Findings, name: object) -> Iterator[Rows]:
    """Yield each row as a series of one channel. `first_number` counts the rows that came before."""
    for number, row in enumerate(values, first_number):
        series = without_padding(row[:, None])
        if len(series):
            yield Rows(f"{name}#{number}", ["0"], series)
        else:
            findings.note("Skipped rows that hold no value.")


def without_padding(series: np.ndarray) -> np.ndarray:
    """Return the series without the missing rows at its end, with which archives bring all to one length."""
    present = np.flatnonzero(~np.isnan(series).all(axis=1))
    return series[: present[-1] + 1 if len(present) else 0]


def label_column(values: np.ndarray) -> int | None:
    """Return which of these unnamed columns holds the labels: the first or the last, if it has only whole numbers."""
    is_whole = (values == np.round(values)).all(axis=0)
    if len(is_whole) < 2:
        return None
    if is_whole[0]:
        return 0
    return len(is_whole) - 1 if is_whole[-1] else None


def seems_so(values: np.ndarray, has_label_column: bool) -> bool:
    """Return whether a table that is read with a row for each time step looks as if each row were a series."""
    rows, width = values.shape
    if width <= _FEWEST_STEPS_FOR_A_HINT or rows < 2:
        return False
    has_fractions = (np.nan_to_num(values) % 1 != 0).any(axis=0)
    label = label_column(values)
    has_labels = label is not None and len(np.unique(values[:, label])) < rows and has_fractions.mean() > 0.5
    return bool(width > rows or ((has_labels or has_label_column) and width > 20))
