"""`make_examples`: from the user's data to training and validation examples, in one call."""

import dataclasses
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from harness.data import landmarks, splitting
from harness.data.augmentation import Augmentation
from harness.data.classes import Class, spelling_note
from harness.data.cutting import Recipe, cut
from harness.data.labelled_series import GivenData, is_label_table
from harness.data.readers import columns
from harness.data.scaling import Scaling
from harness.data.series_examples import SeriesExamples, scaled_values
from harness.data.store import SeriesStore
from harness.data.windows import PaddedWindows, Windows
from harness.errors import InputError, listed, unknown_name

# The others would change what should be predicted, and targets are never augmented.
_FORECAST_AUGMENTATIONS = ("noise", "time-mask", "channel-dropout")


def make_examples(
    data: Any,
    window: int | None = None,
    *,
    stride: int = 1,
    targets: str | int | Sequence[str | int] | None = None,
    horizon: int | None = None,
    labels: Any = None,
    validation: Any = 0.2,
    pad: bool | None = None,
    scale: bool = True,
    augment: str | Sequence[str] = (),
    names: Sequence[str] | None = None,
    seed: int = 0,
    **reading: Any,
) -> tuple[SeriesExamples, SeriesExamples]:
    """Return training and validation examples that share no row, both scaled by the training rows alone.

    They are for forecasting if there are `targets` or a `horizon`, for classifying if there are `labels`, and else
    for autoencoding. Pass each to `models_tf.as_dataset` or `models_torch.as_loader`.

    Args:
        data: A path or a `Source`; an array of (rows,), (rows, channels) or (series, rows, channels); a DataFrame; or
            a list of arrays or DataFrames, one for each series.
        window: How many rows an example's inputs have. Without it, each series is one example.
        stride: How many rows lie between the start of one window and that of the next.
        targets: The columns to predict, by default all. One name gives targets of (batch, horizon), and a list gives
            (batch, horizon, columns).
        horizon: How many rows after the window are predicted, by default one.
        labels: An array with a label for each row or each series; the name of their column; the path of a table of
            labels; or True for those that a file has. A window has the label of its last row.
        validation: The share to hold out, or other data. With 0, the second part is empty.
        pad: Whether series that are too short are padded, so that inputs are `(values, mask)`. By default they are if
            there is no window and their lengths differ. With False, those shorter than the window are left out.
        scale: Whether to standardise each channel. Landmarks never are.
        augment: What to apply to the training inputs, as `Augmentation` takes it, such as `["noise=0.1"]`.
        names: The names of the channels, for arrays.
        seed: Chooses the series, where whole ones are held out.
        reading: Options of a `Source`, such as `columns`, `series_by`, `na` and `missing`. Here `missing` may also be
            `"keep"`, which leaves NaN in the batches.
    """
    given = GivenData.of(data, reading)
    recipe = Recipe(
        window, stride, _horizon(targets, horizon), pad, given.missing, _own_labels(labels), given.options()
    )
    store, found = given.read(labels)
    if found and recipe.horizon:
        raise InputError("Examples are for forecasting or for classifying. Leave out labels, or targets and horizon.")
    store = _named(store, names)
    whole, classes, problems = cut(store, found, recipe)
    problems += _doubts(store, classes, given)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)

    share = float(validation) if isinstance(validation, Real) else 0.0
    train, held_out = _split(whole, share, seed, classes)
    if classes and (note := _class_note(whole, train, held_out if share else train, classes)):
        problems.append(note)
        warnings.warn(note, stacklevel=2)
    scaling = Scaling.fit(train) if scale and not landmarks.points_of(store.columns) else None
    values = scaled_values(store.values, scaling)

    training = SeriesExamples(
        windows=dataclasses.replace(train, values=values),
        recipe=dataclasses.replace(recipe, pad=isinstance(whole, PaddedWindows)),
        columns=store.columns,
        scaling=scaling,
        classes=classes,
        target_channels=_target_channels(targets, store.columns),
        augmentation=_augmentation(augment, store.columns, is_forecast=bool(recipe.horizon)),
        is_for_training=True,
        notes=[*_reading_notes(store), *problems],
    )
    if not (validation is None or isinstance(validation, Real)):
        return training, training.like(validation)
    held_out = dataclasses.replace(held_out, values=values)
    return training, dataclasses.replace(training, windows=held_out, augmentation=None, is_for_training=False)


def _horizon(targets: Any, horizon: Any) -> int:
    if horizon is None:
        return 0 if targets is None else 1
    if not isinstance(horizon, int | np.integer) or horizon < 1:
        raise InputError(f"The horizon is the number of rows to predict, at least 1, not {horizon!r}.")
    return int(horizon)


def _own_labels(labels: Any) -> str | int | None:
    """Return `labels` if it says where in the data they are, since that holds for other data too."""
    return labels if isinstance(labels, str | int) and labels is not False and not is_label_table(labels) else None


def _named(store: SeriesStore, names: Sequence[str] | None) -> SeriesStore:
    if names is None:
        return store
    if isinstance(names, str) or len(set(map(columns.key, names))) != len(names) or len(names) != len(store.columns):
        raise InputError(f"The data has {len(store.columns):,} channels. Give a list of as many different names.")
    return dataclasses.replace(store, columns=list(names))


def _doubts(store: SeriesStore, classes: list[Class], given: GivenData) -> list[str]:
    """Return warnings of what can be used as it is, but probably was not meant so."""
    doubts = [note] if (note := spelling_note(classes)) else []
    longest, channels = int(store.lengths.max()), len(store.columns)
    is_unnamed = all(name.isdigit() for name in store.columns)
    if channels > longest and is_unnamed and given.source.layout is None:
        doubts.append(
            f"The data is read as {channels:,} channels of at most {longest:,} rows. If time is its last axis, pass "
            "layout='channels-first', or layout='rows' for a series in each row. layout='columns' confirms it."
        )
    return doubts


def _split(whole: Windows, share: float, seed: int, classes: list[Class]) -> splitting.Parts:
    if len(classes) == 1:
        raise InputError(f"Every label is '{classes[0]}'. A classifier needs at least two classes.")
    split = splitting.split_by_class if classes else splitting.split_by_place
    train, held_out = split(whole, share, seed)
    if share and not len(held_out) and len(classes) == len(whole):
        raise InputError("Each example has a label of its own, so these are no classes. Check the labels.")
    if not len(train) or (share and not len(held_out)):
        raise InputError(
            f"The {len(whole):,} example(s) of {whole.window:,} rows cannot be split into two parts that share no row. "
            "Pass a shorter window, more data, or validation=0."
        )
    return train, held_out


def _class_note(whole: Windows, train: Windows, held_out: Windows, classes: list[Class]) -> str | None:
    """Return sentences on the classes that have no example at all, or none in one of the parts."""
    assert whole.labels is not None
    notes = [splitting.lost_classes_note(whole, train, held_out, classes)]
    if absent := np.setdiff1d(np.arange(len(classes)), whole.labels).tolist():
        notes.append(
            f"No window ends in the class {listed(classes[at] for at in absent)}. Use a shorter one, or stride."
        )
    return " ".join(filter(None, notes)) or None


def _target_channels(targets: Any, channels: list[str]) -> int | list[int]:
    """Return the position of a single target, or a list of positions."""
    if targets is None:
        return list(range(len(channels)))
    position = {columns.key(name): at for at, name in enumerate(channels)}
    is_single = isinstance(targets, str | int | np.integer)
    wanted = [str(name) for name in ([targets] if is_single else targets)]
    if not wanted:
        raise InputError("The list of targets is empty. Name a column, or leave it out to predict all.")
    for name in wanted:
        if columns.key(name) not in position:
            raise unknown_name("target column", name, channels)
    found = [position[columns.key(name)] for name in wanted]
    return found[0] if is_single else found


def _augmentation(wanted: str | Sequence[str], channels: list[str], is_forecast: bool) -> Augmentation | None:
    names = wanted.split(",") if isinstance(wanted, str) else list(wanted)
    if is_forecast and "all" in names:
        names = [*_FORECAST_AUGMENTATIONS, *(name for name in names if name != "all")]
    augmentation = Augmentation([name.strip() for name in names], channels)
    if is_forecast and (unfit := [name for name in augmentation.strengths if name not in _FORECAST_AUGMENTATIONS]):
        raise InputError(
            f"After {listed(unfit)}, the inputs would no longer lead to their targets. "
            f"For a forecast, choose from: {listed(_FORECAST_AUGMENTATIONS)}."
        )
    return augmentation if augmentation.strengths else None


def _reading_notes(store: SeriesStore) -> list[str]:
    skipped = [f"{name} ({reason})" for name, reason in store.skipped_columns.items()]
    return [f"Skipped columns: {listed(skipped)}.", *store.notes] if skipped else list(store.notes)
