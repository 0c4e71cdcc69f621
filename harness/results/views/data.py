"""How series that were read from a user's files are described and shown."""

from typing import cast

import numpy as np

from harness.data.store import SeriesStore, blocks
from harness.data.windows import cut_windows
from harness.errors import listed
from harness.results.documents import DataDocument
from harness.results.phrases import reading_notes
from harness.results.records import FORMAT
from harness.results.views.page import Page

# A table with more columns than this, such as one of landmarks, shows only its first few.
_MOST_COLUMNS = 80
_FIRST_FEW_COLUMNS = 6


def describe_data(store: SeriesStore, window: int | None = None, stride: int | None = None) -> DataDocument:
    """Return what `twinbench data --json` prints. With a `window`, count the windows that the series give."""
    document = cast(DataDocument, {"format": FORMAT, "kind": "data", **store.describe()})
    if window is not None:
        windows = cut_windows(store, window, stride)
        document["windows"] = len(windows)
        document["short_series"] = [store.names[index] for index in windows.too_short]
    return document


def store_page(store: SeriesStore) -> Page:
    """Lay out the series that `read_data` returned."""
    document = describe_data(store)
    has_gaps = document["missing"] > 0 and any(np.isnan(block).any() for block in blocks(store.values))
    return data_page(document, store, missing_handled=not has_gaps)


def data_page(document: DataDocument, store: SeriesStore | None = None, missing_handled: bool = False) -> Page:
    """Lay out what was read. With the `store`, the table also has each column's first, lowest and highest value.

    `missing_handled` says that missing values were filled in or dropped, so that no warning is needed.
    """
    page = Page()
    rows = f"{document['rows']:,} rows"
    if document["series"] > 1:
        rows += f" ({document['shortest']:,} to {document['longest']:,} in a series)"
    page.line(f"{document['series']:,} series, {rows}, {document['channels']:,} channel(s)", "bold")
    _add_columns(page, document, store)
    page.line()
    for note in reading_notes(document["skip_reasons"], document["notes"]):
        page.line(note)
    if document["missing"] and not missing_handled:
        page.line(
            f"{document['missing']:,} values are missing. Workloads on landmarks mask them; the others refuse them "
            "unless you pass --missing interpolate or --missing split.",
            "yellow",
        )
    if "windows" in document:
        sentence = f"{document['windows']:,} windows."
        if short := document["short_series"]:
            sentence += f" {len(short):,} series are too short for one: {listed(short, 3)}."
        page.line(sentence)
    page.line(f"SHA-256 of the values: {document['sha256']}")
    return page


def _add_columns(page: Page, document: DataDocument, store: SeriesStore | None) -> None:
    names = document["columns"]
    if len(names) > _MOST_COLUMNS:
        names = names[:_FIRST_FEW_COLUMNS]
    missing = [f"{document['missing_by_column'].get(name, 0):,}" for name in names]
    if store is None:
        page.table(["column", "missing"], zip(names, missing, strict=True))
    else:
        values = store.values[:, : len(names)]
        lowest = np.fmin.reduce([np.fmin.reduce(block) for block in blocks(values)])
        highest = np.fmax.reduce([np.fmax.reduce(block) for block in blocks(values)])
        rows = [
            [name, f"{first:.7g}", f"{low:.7g}", f"{high:.7g}", count, "constant" if low == high else ""]
            for name, first, low, high, count in zip(names, values[0], lowest, highest, missing, strict=True)
        ]
        page.table(["column", "first", "lowest", "highest", "missing", ""], rows)
    if hidden := len(document["columns"]) - len(names):
        page.line(f"... and {hidden:,} more; --json lists them.")
