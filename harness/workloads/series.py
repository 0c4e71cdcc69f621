"""What the workloads on windowed series share: reading and splitting the data, and the base class `Autoencoder`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.data import missing, splitting
from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source, flags_text
from harness.data.ingest import read_data
from harness.data.readers import columns
from harness.data.scaling import Scaling
from harness.data.store import SeriesStore
from harness.data.synthetic import oscillations
from harness.data.windows import Batch, Windows, cut_windows, short_series_note
from harness.errors import InputError, listed
from harness.workloads.description import InputSpec, ModelWorkload
from harness.workloads.settings import Settings


def series_examples(settings: Any, source: Source | None, known: Preprocessing | None, lengths: np.ndarray) -> Examples:
    """Return windows of the user's series or, without a source, of synthetic series of these lengths.

    Their scaling is the `known` one, or else is fitted to the training part.
    """
    store = complete_series(source, known) if source else oscillations(lengths, settings.channels, settings.seed)
    train, validation, description = split_store(store, settings, source)
    preprocessing = Preprocessing(store.columns, Scaling.fit(train)) if known is None else known
    return Examples(train, validation, preprocessing, description)


def complete_series(source: Source, known: Preprocessing | None) -> SeriesStore:
    """Read the series. Raise if a value is missing, or if the columns are not those that a model was trained on."""
    if source.labels:
        raise InputError("A table of labels is of no use here, where only the series are read. Leave out --labels.")
    store = read_data(source)
    if known is not None and source.columns is None:
        wanted = _folded(known.columns)
        found = _folded(store.columns)
        if wanted and found != wanted and set(wanted) <= set(found):
            chosen = ",".join(known.columns)
            others = [name for name in store.columns if columns.key(name) not in wanted]
            store = read_data(dataclasses.replace(source, columns=chosen))
            note = f"Read the model's columns, as {flags_text({'columns': chosen})} does."
            if others:
                note += f" It was not trained on {listed(others)}."
            store = dataclasses.replace(store, notes=[*store.notes, note])
    missing.refuse(store)
    if known is not None:
        columns.check_same(store.columns, known.columns)
    return store


def _folded(names: list[str]) -> list[str]:
    return [columns.key(name) for name in names]


def split_store(
    store: SeriesStore,
    settings: Settings,
    source: Source | None,
    labels: np.ndarray | None = None,
    classes: Sequence[str] = (),
) -> tuple[Windows, Windows, dict[str, Any]]:
    """Return the training windows, the validation windows, and the description of the data that a result keeps.

    If `classes` names what the labels stand for, each is kept on both sides.
    """
    whole = dataclasses.replace(cut_windows(store, settings.window, settings.stride), labels=labels)
    split = splitting.split if classes else splitting.split_by_place
    train, validation = split(whole, settings.validation, settings.seed)
    description = store.describe()
    notes = [short_series_note(whole, store.names)]
    if classes and settings.validation:
        notes.append(splitting.lost_classes_note(whole, train, validation, classes))
    description["notes"] += filter(None, notes)
    description |= {
        "source": source.given_paths() if source else "synthetic",
        "short_series": len(whole.too_short),
        "train_examples": len(train),
        "validation_examples": len(validation),
    }
    return train, validation, description


class Autoencoder(ModelWorkload):
    """A model that reconstructs windows of standardised series."""

    takes_scaled_data = True

    def synthetic_lengths(self, settings: Any) -> tuple[int, int]:
        """Return how many synthetic series there are, and the length of each."""
        return settings.sequences, settings.window

    def examples(self, settings: Any, source: Source | None, known: Preprocessing | None = None) -> Examples:
        return series_examples(settings, source, known, np.full(*self.synthetic_lengths(settings)))

    def sized_for(self, settings: Any, preprocessing: Preprocessing) -> Any:
        return dataclasses.replace(settings, channels=len(preprocessing.columns))

    def synthetic_values(self, settings: Any) -> int:
        return int(math.prod(self.synthetic_lengths(settings)) * settings.channels)

    def trivial_loss(self, settings: Any, examples: Examples) -> float:
        """Return the validation loss of always predicting the training mean, which scaling has made 0."""
        window_values = settings.window * settings.channels
        batches = examples.validation.in_order(max(1, 2**20 // window_values))
        squares = sum(float(np.square(batch["x"], dtype=np.float64).sum()) for batch in batches)
        return squares / (len(examples.validation) * window_values)

    def input_spec(self, settings: Any) -> InputSpec:
        return InputSpec(None, settings.channels)

    def fresh_input(self, settings: Any, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.standard_normal((count, settings.window, settings.channels), np.float32)

    def quality(self, settings: Any, outputs: np.ndarray, batch: Batch) -> tuple[str, float]:
        return "mean squared error", float(np.mean((outputs - batch["x"]) ** 2))
