"""The policies for missing values, one function for each choice of --missing."""

import dataclasses
from pathlib import Path

import numpy as np

from harness.data.store import SeriesStore, blocks, map_rows, write_rows
from harness.errors import InputError, listed

_CURE = (
    "Pass --missing interpolate to fill them, --missing split to cut the series around them, "
    "or leave those columns out of --columns."
)


def refuse(store: SeriesStore, cure: str = _CURE) -> None:
    """Raise if a value is missing, and say where the first one is."""
    if not store.missing:
        return
    incomplete = incomplete_rows(store.values)
    if not len(incomplete):  # another policy has dealt with them
        return
    counts = listed(f"{name}: {count:,}" for name, count in store.missing.items())
    raise InputError(
        f"The data has {sum(store.missing.values()):,} missing values ({counts}), "
        f"the first in {place_of_row(store, incomplete[0])}. {cure}"
    )


def place_of_row(store: SeriesStore, row: int) -> str:
    series = int(np.searchsorted(store.offsets, row, "right")) - 1
    return f"data row {row - store.offsets[series] + 1} of {store.names[series]}"


def interpolate(store: SeriesStore) -> SeriesStore:
    """Fill the gaps in place, linearly within each series, and return the store with a note of that.

    A gap at either end of a series takes the nearest value.
    """
    for index, name in enumerate(store.names):
        series = store.series(index)
        incomplete = incomplete_rows(series)
        if not len(incomplete):
            continue
        for channel in range(series.shape[1]):
            column = series[:, channel]
            gaps = incomplete[np.isnan(column[incomplete])]
            if len(gaps) == len(column):
                raise InputError(
                    f"Column '{store.columns[channel]}' has no value at all in {name}, so there is nothing to "
                    "interpolate from. Leave it out of --columns, or pass --missing split."
                )
            if len(gaps):
                neighbours = np.clip(np.concatenate([gaps - 1, gaps + 1]), 0, len(column) - 1)
                known = np.setdiff1d(neighbours, gaps)
                column[gaps] = np.interp(gaps, known, column[known])
    note = f"Filled {sum(store.missing.values()):,} missing values by linear interpolation."
    return dataclasses.replace(store, notes=[*store.notes, note])


def split(store: SeriesStore, path: Path) -> SeriesStore:
    """Return a store without the incomplete rows, with each series cut there. Its values are written to `path`."""
    dropped = incomplete_rows(store.values)
    if len(dropped) == len(store.values):
        worst = max(store.missing, key=store.missing.__getitem__)
        raise InputError(
            f"Every row misses a value (most often '{worst}'), so --missing split leaves nothing. "
            "Leave such columns out of --columns, or pass --missing interpolate."
        )
    starts, lengths = runs_around(store, dropped)
    owners = np.searchsorted(store.offsets, starts, "right") - 1
    names = [f"{store.names[at]}@{start - store.offsets[at]}" for at, start in zip(owners, starts, strict=True)]
    write_rows(path, (block[~np.isnan(block).any(axis=1)] for block in blocks(store.values)))
    note = f"Dropped {len(dropped):,} incomplete rows, which cut {len(store):,} series into {len(names):,}."
    return dataclasses.replace(
        store,
        values=map_rows(path, len(store.columns)),
        offsets=np.concatenate([[0], np.cumsum(lengths)]),
        names=names,
        notes=[*store.notes, note],
    )


def runs_around(store: SeriesStore, dropped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row and the length of each piece that is left of the series without the `dropped` rows."""
    cuts = np.union1d(store.offsets, np.union1d(dropped, dropped + 1))
    is_kept = ~np.isin(cuts[:-1], dropped)
    return cuts[:-1][is_kept], np.diff(cuts)[is_kept]


def incomplete_rows(values: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows that hold a NaN."""
    found = []
    start = 0
    for block in blocks(values):
        found.append(start + np.flatnonzero(np.isnan(block).any(axis=1)))
        start += len(block)
    return np.concatenate(found)
