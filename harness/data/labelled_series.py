"""Reading series from files or from memory, together with a class for each of their rows or for each series."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data import missing
from harness.data.classes import Class, numbered_classes
from harness.data.collecting import collect
from harness.data.file_source import LabelSource, PreciseSource, Source
from harness.data.formats import READERS, suffix_of
from harness.data.in_memory import as_numpy, read_objects
from harness.data.ingest import read_data
from harness.data.readers import columns, read_files
from harness.data.readers.rows import ALL_SERIES, Findings, Rows
from harness.data.store import SeriesStore, blocks, held_rows
from harness.errors import InputError, unknown_name

_OPTIONS = [field.name for field in dataclasses.fields(Source) if field.name not in ("paths", "labels", "inherit")]


@dataclass(frozen=True)
class Labels:
    numbers: np.ndarray
    """The class number of each row, or of each series."""
    classes: list[Class]
    are_per_row: bool


@dataclass(frozen=True)
class GivenData:
    """What the user has passed as data, with the options for reading it."""

    source: Source
    objects: Any = None
    """The arrays or tables, if the data is not in the source's files."""
    keeps_missing: bool = False

    @classmethod
    def of(cls, data: Any, options: Mapping[str, Any], earlier: Mapping[str, Any] | None = None) -> "GivenData":
        """Return the data with these options of a `Source`, then any of its own, and then the `earlier` ones."""
        for name in options:
            if name not in _OPTIONS:
                raise unknown_name("option", name, _OPTIONS)
        own = data.options() if isinstance(data, Source) else {}
        chosen = {**(earlier or {}), **own, **options}
        chosen |= {name: _as_typed(chosen[name]) for name in ("columns", "series_by") if name in chosen}
        keeps_missing = chosen.get("missing") == "keep"
        if keeps_missing:
            del chosen["missing"]
        paths = data.given_paths() if isinstance(data, Source) else data if isinstance(data, list | tuple) else [data]
        if paths and all(isinstance(path, str | os.PathLike) for path in paths):
            return cls(Source(paths, **chosen), None, keeps_missing)
        return cls(PreciseSource((), **chosen), data, keeps_missing)

    @property
    def missing(self) -> str | None:
        return "keep" if self.keeps_missing else self.source.missing

    def options(self) -> dict[str, Any]:
        """Return the options that also hold for other data of the same kind."""
        options = {name: value for name, value in self.source.options().items() if name != "labels"}
        return options | {"missing": self.missing}

    def read(self, labels: Any) -> tuple[SeriesStore, Labels | None]:
        """Return the series and their labels. `make_examples` says what `labels` may be."""
        if labels is False:
            return self.read(None)
        if is_label_table(labels):
            return dataclasses.replace(self, source=dataclasses.replace(self.source, labels=labels)).read(None)
        if self.source.labels and (not self.source.paths or not (labels is None or labels is True)):
            raise InputError("A table of labels is for data in files that has no other labels. Give them in one way.")
        store = self._store()
        if store.labels is not None and (labels is None or labels is True):
            return store, Labels(*numbered_classes(store.labels), are_per_row=False)
        if labels is None:
            return store, None
        if isinstance(labels, str | int):
            return self._with_own_labels(store, None if labels is True else str(labels))
        return store, self._given_labels(labels, store)

    def _store(self) -> SeriesStore:
        """Return the series. They are cut around missing values later, so that rows keep their labels."""
        source = dataclasses.replace(
            self.source, missing="interpolate" if self.source.missing == "interpolate" else None
        )
        if source.paths:
            return read_data(source)
        findings = Findings()
        store = collect(self._rows(source, findings), source, findings, lambda parts: np.concatenate(list(parts)))
        if isinstance(self.objects, SeriesStore):
            store = dataclasses.replace(store, labels=self.objects.labels)
        return missing.interpolate(store) if store.missing and source.missing else store

    def _rows(self, source: Source, findings: Findings) -> Iterator[tuple[object, Iterator[Rows]]]:
        if source.paths:
            return read_files(source.files()[0], source, findings)
        return read_objects(self.objects, source, findings)

    def _with_own_labels(self, store: SeriesStore, column: str | None) -> tuple[SeriesStore, Labels]:
        """Read the labels in the named column, or else where the data has them, and take them out of the channels."""
        source = LabelSource(**{**vars(self.source), "columns": column})
        by_series: dict[str, list[np.ndarray]] = {}
        for file, pieces in self._rows(source, Findings()):
            for piece in pieces:
                if len(piece.columns) > 1 or (column is None and piece.values.dtype != object):
                    raise InputError(
                        f"No labels were found in {file}. Name their one column, or pass them as an array."
                    )
                by_series.setdefault(piece.series, []).append(piece.values[:, 0])
                name = piece.columns[0]
        if list(by_series) == [ALL_SERIES]:
            return store, self._given_labels(np.concatenate(by_series[ALL_SERIES]), store, are_typed=False)
        if not by_series.keys() >= set(store.names):
            raise InputError("Some of the files have their labels in another form. Pass all labels as an array.")
        parts = [np.concatenate(by_series[series]) for series in store.names]
        are_per_row = list(map(len, parts)) == store.lengths.tolist()
        values = np.concatenate(parts) if are_per_row else np.array(list(map(_only_label, parts, store.names)))
        labels = Labels(*numbered_classes(values, source.na), are_per_row)
        if are_per_row:
            return _without_column(store, name), labels
        if source.layout == "rows" and self.source.columns is None and name not in store.skipped_columns:
            raise InputError(
                f"The labels in column {name} would be read as a time step too. Name the steps as columns."
            )
        return store, labels

    def _given_labels(self, given: Any, store: SeriesStore, are_typed: bool = True) -> Labels:
        """Return the labels in an array, or in one for each series. Unless they `are_typed`, digits are numbers."""
        rows, lengths = len(store.values), store.lengths.tolist()
        is_list = isinstance(given, list | tuple) and len(given) and np.ndim(given[0])
        parts = [as_numpy(part) for part in given] if is_list else as_numpy(given)
        if isinstance(parts, list) or parts.ndim > 1:
            sizes = [part.size for part in parts]
            if sizes != lengths and set(sizes) != {1}:
                raise InputError(
                    f"The labels are {len(parts):,} arrays, and the data is {len(store):,} series. Give each one "
                    "label, or an array as long as itself. For one-hot rows, pass labels.argmax(-1)."
                )
            parts = np.concatenate([part.reshape(-1) for part in parts])
        if parts.shape not in ((rows,), (len(store),)):
            raise InputError(
                f"There are {parts.size:,} labels, but the data has {rows:,} rows in {len(store):,} series. "
                "Give one label for each row, or one for each series."
            )
        are_per_row = len(parts) != len(store)
        if are_per_row and self.source.series_by:
            raise InputError("series_by puts the rows into another order. Name the labels' column instead.")
        labels = Labels(*numbered_classes(parts, self.source.na, keeps_words=are_typed), are_per_row)
        if are_per_row and parts.dtype.kind in "fiub" and len(labels.classes) > 1:
            _refuse_labels_among_channels(parts, store)
        return labels


def is_label_table(labels: Any) -> bool:
    """Return whether `labels` is the path of a table, and not the name of a column."""
    return isinstance(labels, os.PathLike) or (isinstance(labels, str) and suffix_of(Path(labels)) in READERS)


def only_columns(store: SeriesStore, positions: Sequence[int]) -> SeriesStore:
    """Return a store with these channels alone."""
    names = [store.columns[position] for position in positions]
    if store.values.dtype == np.float64:
        values = store.values[:, positions]
    else:
        values = held_rows((block[:, positions] for block in blocks(store.values)), (len(store.values), len(names)))
    counts = {name: count for name, count in store.missing.items() if name in names}
    return dataclasses.replace(store, values=values, columns=names, missing=counts)


def _without_column(store: SeriesStore, name: str) -> SeriesStore:
    kept = [position for position, own in enumerate(store.columns) if columns.key(own) != columns.key(name)]
    if not kept:
        raise InputError(f"The data has no column but its labels, '{name}'. Add the channels to columns.")
    store = dataclasses.replace(store, skipped_columns={**store.skipped_columns, name: "label"})
    return store if len(kept) == len(store.columns) else only_columns(store, kept)


def _refuse_labels_among_channels(labels: np.ndarray, store: SeriesStore) -> None:
    for position in np.flatnonzero(store.values[0] == labels[0]):
        if np.array_equal(store.values[:, position], labels):
            name = store.columns[position]
            raise InputError(
                f"The channel '{name}' equals the labels, so a model would only have to read them off. "
                f"Pass labels='{name}', which takes it out of the channels."
            )


def _only_label(labels: np.ndarray, series: str) -> str:
    """Return the label of a series whose rows in the file are not its frames, as those of landmarks in long form."""
    if len(set(labels)) > 1:
        raise InputError(f"{series} has several labels, but can have only one. Split it with series_by.")
    return str(labels[0])


def _as_typed(chosen: Any) -> str | None:
    """Return a name, a position or a list of those as it is typed after --columns."""
    if chosen is None or isinstance(chosen, str):
        return chosen
    return ",".join(map(str, np.atleast_1d(list(chosen) if hasattr(chosen, "__iter__") else chosen)))
