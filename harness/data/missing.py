"""What happens to missing values: each policy of --missing."""

import dataclasses
from pathlib import Path

import numpy as np

from harness.data.store import SeriesStore, blocks, map_rows, write_rows
from harness.errors import InputError, listed


def refuse(store: SeriesStore) -> None:
    """Raise, saying where, if a value is missing."""
    gaps = _incomplete_rows(store.values) if store.missing else np.zeros(0, int)
    if len(gaps):
        series = int(np.searchsorted(store.offsets, gaps[0], "right")) - 1
        counts = listed(f"{name}: {count:,}" for name, count in store.missing.items())
        raise InputError(
            f"The data has {sum(store.missing.values()):,} missing values ({counts}), the first in data row "
            f"{gaps[0] - store.offsets[series] + 1} of {store.names[series]}. Pass --missing interpolate to fill "
            "them, --missing split to cut the series around them, or leave those columns out of --columns."
        )


def interpolate(store: SeriesStore) -> SeriesStore:
    """Fill gaps in place, linearly within each series. Gaps at its ends take the nearest value."""
    for index, name in enumerate(store.names):
        series = store.series(index)
        incomplete = _incomplete_rows(series)
        for channel in range(series.shape[1]) if len(incomplete) else ():
            column = series[:, channel]
            gaps = incomplete[np.isnan(column[incomplete])]
            if len(gaps) == len(column):
                raise InputError(
                    f"Column '{store.columns[channel]}' has no value at all in {name}, so there is nothing to "
                    "interpolate from. Leave it out of --columns, or pass --missing split."
                )
            if len(gaps):
                known = np.setdiff1d(np.clip(np.concatenate([gaps - 1, gaps + 1]), 0, len(column) - 1), gaps)
                column[gaps] = np.interp(gaps, known, column[known])
    note = f"Filled {sum(store.missing.values()):,} missing values by linear interpolation."
    return dataclasses.replace(store, notes=[*store.notes, note])


def split(store: SeriesStore, path: Path) -> SeriesStore:
    """Drop incomplete rows and cut each series there. The remaining rows are written to `path`."""
    dropped = _incomplete_rows(store.values)
    if len(dropped) == len(store.values):
        worst = max(store.missing, key=store.missing.__getitem__)
        raise InputError(
            f"Every row misses a value (most often '{worst}'), so --missing split leaves nothing. "
            "Leave such columns out of --columns, or pass --missing interpolate."
        )
    cuts = np.union1d(store.offsets, np.union1d(dropped, dropped + 1))
    complete = ~np.isin(cuts[:-1], dropped)
    starts, lengths = cuts[:-1][complete], np.diff(cuts)[complete]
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


def _incomplete_rows(values: np.ndarray) -> np.ndarray:
    found, start = [], 0
    for block in blocks(values):
        found.append(start + np.flatnonzero(np.isnan(block).any(axis=1)))
        start += len(block)
    return np.concatenate(found)
