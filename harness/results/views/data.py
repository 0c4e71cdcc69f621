"""What was understood of a user's files."""

from typing import Any

import numpy as np

from harness.data.store import SeriesStore, blocks
from harness.data.windows import Windows
from harness.errors import listed
from harness.results.records import FORMAT
from harness.results.views.terminal import print_table, say

_SHOWN_COLUMNS = 80
_SHOWN_LANDMARK_COLUMNS = 6


def describe_data(store: SeriesStore, window: int | None, stride: int | None) -> dict[str, Any]:
    document = {"format": FORMAT, "kind": "data", **store.describe()}
    if window is not None:
        windows = Windows.over(store, window, stride)
        document |= {"windows": len(windows), "short_series": [store.names[index] for index in windows.too_short]}
    return document


def print_data(document: dict[str, Any], store: SeriesStore, policy: str | None) -> None:
    lengths = f" ({document['shortest']:,} to {document['longest']:,} in a series)" if len(store) > 1 else ""
    say(f"{len(store):,} series, {document['rows']:,} rows{lengths}, {document['channels']:,} channel(s)", "bold")
    shown = len(store.columns) if len(store.columns) <= _SHOWN_COLUMNS else _SHOWN_LANDMARK_COLUMNS
    values = store.values[:, :shown]
    lowest = np.fmin.reduce([np.fmin.reduce(block) for block in blocks(values)])
    highest = np.fmax.reduce([np.fmax.reduce(block) for block in blocks(values)])
    rows = [
        [
            name,
            f"{first:.7g}",
            f"{low:.7g}",
            f"{high:.7g}",
            f"{store.missing.get(name, 0):,}",
            "constant" * bool(low == high),
        ]
        for name, first, low, high in zip(store.columns[:shown], values[0], lowest, highest, strict=True)
    ]
    print_table(["column", "first", "lowest", "highest", "missing", ""], rows)
    if shown < len(store.columns):
        say(f"... and {len(store.columns) - shown:,} more; --json lists them.")
    say()
    if store.skipped_columns:
        say("Skipped columns: " + ", ".join(f"{name} ({reason})" for name, reason in store.skipped_columns.items()))
    for note in store.notes:
        say(note)
    if document["missing"] and policy is None:
        say(
            f"{document['missing']:,} values are missing. Workloads on landmarks mask them; the others refuse them "
            "unless you pass --missing interpolate or --missing split.",
            "yellow",
        )
    if "windows" in document:
        short = document["short_series"]
        say(
            f"{document['windows']:,} windows."
            + (f" {len(short):,} series are too short for one: {listed(short, 3)}." if short else "")
        )
    say(f"SHA-256 of the values: {document['sha256']}")
