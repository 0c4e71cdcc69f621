"""What the workloads on windowed series share."""

from typing import Any

import numpy as np

from harness.data import missing
from harness.data.examples import Examples, Preprocessing
from harness.data.reading import read_data
from harness.data.scaling import Scaling
from harness.data.source import Source
from harness.data.store import SeriesStore
from harness.data.synthetic import oscillations
from harness.data.windows import Windows
from harness.errors import InputError, listed
from harness.workloads.settings import Settings


def series_examples(settings: Any, source: Source | None, known: Preprocessing | None, lengths: np.ndarray) -> Examples:
    """Windows of the user's series, or of synthetic ones of these lengths, scaled by the training part."""
    store = complete_series(source, known) if source else oscillations(lengths, settings.channels, settings.seed)
    train, validation, description = split_store(store, settings, source)
    return Examples(train, validation, known or Preprocessing(store.columns, Scaling.fit(train)), description)


def complete_series(source: Source, known: Preprocessing | None) -> SeriesStore:
    """The series, refused if a value is missing or the columns are not those that a model was trained on."""
    store = read_data(source)
    missing.refuse(store)
    if known is not None:
        found, wanted = ([name.casefold() for name in names] for names in (store.columns, known.columns))
        named = not any(name.isdigit() for name in [*found, *wanted])
        if len(found) != len(wanted) or (named and found != wanted):
            raise InputError(
                f"The model takes the {len(wanted)} columns {listed(known.columns)}, but the data has the "
                f"{len(found)} columns {listed(store.columns)}. Choose and order them with --columns."
            )
    return store


def split_store(
    store: SeriesStore, settings: Settings, source: Source | None, labels: np.ndarray | None = None
) -> tuple[Windows, Windows, dict[str, Any]]:
    """Training windows, validation windows, and the description of the data that a result keeps."""
    whole = Windows.over(store, settings.window, settings.stride)
    whole = Windows(whole.values, whole.starts, whole.lengths, whole.window, whole.stride, labels)
    train, validation = whole.split(settings.validation, settings.seed)
    description = store.describe()
    if short := [store.names[index] for index in whole.too_short]:
        description["notes"].append(
            f"{len(short):,} of {len(store):,} series are shorter than the window of {settings.window:,} rows "
            f"and are not used: {listed(short, 3)}."
        )
    description |= {
        "source": source.given_paths() if source else "synthetic",
        "short_series": len(short),
        "train_examples": len(train),
        "validation_examples": len(validation),
    }
    return train, validation, description


def mean_predictor_loss(windows: Windows) -> float:
    """The squared error of predicting the training mean, which scaling has made 0."""
    step = max(1, 2**20 // (windows.window * windows.values.shape[1]))
    batches = (windows.take(np.arange(at, min(at + step, len(windows))))["x"] for at in range(0, len(windows), step))
    total = sum(float(np.square(x, dtype=np.float64).sum()) for x in batches)
    return total / (len(windows) * windows.window * windows.values.shape[1])
