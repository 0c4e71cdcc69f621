"""`SeriesExamples`: the inputs and targets that `make_examples` makes, for either framework to put into batches."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.data.augmentation import Augmentation
from harness.data.classes import Class, renumbered
from harness.data.cutting import Recipe, cut, fills_undetected
from harness.data.in_memory import as_numpy
from harness.data.labelled_series import GivenData, only_columns
from harness.data.plan import BucketedPlan, Plan
from harness.data.readers import columns as column_names
from harness.data.scaling import Scaling
from harness.data.store import SeriesStore, blocks, held_rows
from harness.data.windows import PaddedWindows, Windows
from harness.errors import InputError, listed


@dataclass(frozen=True, eq=False, repr=False)
class SeriesExamples:
    """Scaled examples with their targets. Get them from `make_examples`, and pass them to `as_dataset` or `as_loader`.

    Args:
        windows: Each holds an example's inputs and then its horizon, and has its class number as its label.
        recipe: How the data was read and cut.
        columns: The name of each channel of the inputs.
        scaling: What was applied to all channels, or None if they are in the data's own units.
        classes: For a classifier, the label that each class number stands for.
        target_channels: The position of the one channel that is predicted, or a list of positions.
        augmentation: What the pipelines apply to the inputs.
        is_for_training: Whether the pipelines shuffle them unasked.
        notes: What was decided while the data was read and split.
    """

    windows: Windows
    recipe: Recipe
    columns: list[str]
    scaling: Scaling | None
    classes: list[Class]
    target_channels: int | list[int]
    augmentation: Augmentation | None
    is_for_training: bool
    notes: list[str]

    def __len__(self) -> int:
        return len(self.windows)

    def __repr__(self) -> str:
        rows = "time" if self.has_mask and self.recipe.window is None else self.window
        summary = f"{len(self):,} examples. Inputs: (batch, {rows}, {len(self.columns)})"
        summary += " and a mask." if self.has_mask else "."
        if self.horizon:
            predicted = [self.columns[at] for at in np.atleast_1d(self.target_channels)]
            shape = ", ".join(map(str, ["batch", self.horizon, *np.shape(self.target_channels)]))
            summary += f" Targets: ({shape}) of {listed(predicted)}."
        elif self.windows.labels is not None:
            summary += f" Targets: the numbers of the {len(self.classes):,} classes {listed(self.classes)}."
        else:
            summary += " Targets: the inputs."
        return "\n".join([summary, f"Channels: {listed(self.columns)}.", *self.notes])

    @property
    def horizon(self) -> int:
        """How many rows after its inputs an example predicts, or 0."""
        return self.recipe.horizon

    @property
    def window(self) -> int:
        """How many rows an example's inputs have at most."""
        return self.windows.window - self.horizon

    @property
    def labels(self) -> np.ndarray:
        """For a classifier, each example's class number."""
        if self.windows.labels is None:
            raise AttributeError("These examples have no labels. Pass labels to make_examples.")
        return self.windows.labels

    @property
    def has_mask(self) -> bool:
        """Whether the inputs are a pair: the padded values, and a mask that is true at an example's own rows."""
        return isinstance(self.windows, PaddedWindows)

    @property
    def fills_undetected(self) -> bool:
        """Whether these are landmarks whose undetected points are 0 in a batch, though NaN in `windows`."""
        return fills_undetected(self.columns, self.recipe)

    def take(self, indices: Any = None) -> tuple[Any, np.ndarray]:
        """Return a copy of the numbered examples, or of all, as `(inputs, targets)` in NumPy. None is augmented."""
        numbers = np.arange(len(self)) if indices is None else np.atleast_1d(indices)
        windows = self.windows
        if isinstance(windows, PaddedWindows):
            batch = windows.take(numbers, self.recipe.window or int(windows.own_lengths[numbers].max()))
        else:
            batch = windows.take(numbers)
        x = np.nan_to_num(batch["x"]) if self.fills_undetected else batch["x"]
        if self.horizon:
            return x[:, : self.window], np.take(x[:, self.window :], self.target_channels, -1)
        return ((x, batch["mask"]) if self.has_mask else x), batch.get("y", x)

    def invert(self, predictions: Any) -> np.ndarray:
        """Return predictions or targets in the data's own terms.

        Values go back to their units. A classifier's scores, or class numbers, become the data's labels.
        """
        values = as_numpy(predictions)
        if self.classes:
            return self._labels_of(values)
        scaling = self.scaling or Scaling([0.0] * len(self.columns), [1.0] * len(self.columns))
        scaling = scaling.of_channels(np.atleast_1d(self.target_channels).tolist())
        if len(scaling.mean) > 1 and values.shape[-1:] != (len(scaling.mean),):
            raise InputError(
                f"The targets have {len(scaling.mean):,} columns on their last axis, but these predictions have the "
                f"shape {values.shape}. Reshape them like the targets."
            )
        return scaling.invert(values.astype(np.float64))

    def like(self, data: Any, *, labels: Any = None, **reading: Any) -> "SeriesExamples":
        """Return the examples of other data, such as a test set: cut, scaled and numbered as these are.

        They are neither split, shuffled nor augmented.

        Args:
            data: As for `make_examples`.
            labels: As for `make_examples`, if they are not where the training data had them. With False, there are
                none, and the targets are the inputs.
            reading: Options of a `Source`, in the place of those that the training data was read with.
        """
        given = GivenData.of(data, reading, self.recipe.reading)
        recipe = dataclasses.replace(self.recipe, missing=given.missing)
        if labels is None and self.classes and recipe.labels is None and not given.source.labels:
            raise InputError("The training data's labels were given apart. Pass labels here too, or labels=False.")
        store, found = given.read(recipe.labels if labels is None and not given.source.labels else labels)
        if found is not None:
            found = dataclasses.replace(found, numbers=renumbered(found.numbers, found.classes, self.classes))
        windows, _, problems = cut(self._with_own_columns(store), found, recipe)
        for problem in problems:
            warnings.warn(problem, stacklevel=2)
        return dataclasses.replace(
            self,
            windows=dataclasses.replace(windows, values=scaled_values(windows.values, self.scaling)),
            recipe=recipe,
            augmentation=None,
            is_for_training=False,
            notes=[*store.notes, *problems],
        )

    def plan(
        self, batch_size: int, shuffle: bool | None = None, bucket: bool = False, drop_last: bool = False, seed: int = 0
    ) -> Plan:
        """Return the order in which both frameworks' pipelines deliver the examples. `as_loader` explains the rest."""
        if not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise InputError(f"The batch size must be a whole number of at least 1, not {batch_size!r}.")
        is_shuffled = self.is_for_training if shuffle is None else shuffle
        plan = Plan(
            len(self), batch_size, seed, "every-epoch" if is_shuffled else "never", "drop" if drop_last else "keep"
        )
        if bucket and is_shuffled and isinstance(self.windows, PaddedWindows):
            return BucketedPlan(**vars(plan), lengths=self.windows.own_lengths)
        return plan

    def _labels_of(self, values: np.ndarray) -> np.ndarray:
        count = len(self.classes)
        if values.dtype.kind == "f" and values.shape[-1:] == (count,):
            values = values.argmax(-1)
        if values.dtype.kind not in "iub" or not ((values >= 0) & (values < count)).all():
            raise InputError(
                f"Pass a score for each of the {count:,} classes on the last axis, or whole class numbers below "
                f"{count:,}. These predictions are {values.dtype} of shape {values.shape}."
            )
        labels: np.ndarray = np.array(self.classes)[values.astype(np.int64)]
        return labels

    def _with_own_columns(self, store: SeriesStore) -> SeriesStore:
        """Return the store with these examples' channels, in their order."""
        position = {column_names.key(name): at for at, name in enumerate(store.columns)}
        wanted = [column_names.key(name) for name in self.columns]
        if list(position) != wanted and all(name in position and not name.isdigit() for name in wanted):
            store = only_columns(store, [position[name] for name in wanted])
        column_names.check_same(store.columns, self.columns)
        return dataclasses.replace(store, columns=self.columns)


def scaled_values(values: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    """Return the flat array standardised, as float32."""
    if scaling is None:
        return values.astype(np.float32, copy=False)
    return held_rows(map(scaling.apply, blocks(values)), (len(values), values.shape[1]))


def check_examples(examples: Any) -> None:
    """Raise unless the user has passed one part of what `make_examples` returns."""
    if not isinstance(examples, SeriesExamples):
        raise InputError(
            f"Pass one of the two parts that twinbench.make_examples returns. This is a {type(examples).__name__}."
        )
    if not len(examples):
        raise InputError("There are no examples, as in the validation part with validation=0. Hold some out.")
