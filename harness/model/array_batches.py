"""Batches for a job that has no pipeline: cut from whole arrays or from `--data`, or made up like the example."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from harness.data.plan import Plan
from harness.data.splitting import last_of_each_class
from harness.errors import InputError, listed
from harness.model.data_mistakes import class_numbers
from harness.model.inputs import Axes, fresh
from harness.model.job_parts import DEFAULT_BATCH_SIZE
from harness.model.recorder import Batches
from harness.model.source import UserData
from harness.model.user_data import as_windows
from harness.workloads.batch_layout import BatchLayout, Key, Tree, keys_for, only_part
from harness.workloads.signatures import Tensors

HELD_OUT_SHARE = 0.2
_INPUT_NAMES = ("x", "input", "inputs", "features", "array", "rows", "arr_0")
_HELD_OUT_WORDS = ("val", "valid", "validation", "test")
_MADE_UP_BATCHES = 4


@dataclass(frozen=True)
class ExampleArrays:
    """Whole arrays by their key in a batch, each with the axis along which its examples lie."""

    layout: BatchLayout
    arrays: Tensors
    axes: Mapping[str, int]

    def __post_init__(self) -> None:
        counts = {key: x.shape[self.axes[key]] if x.ndim else 0 for key, x in self.arrays.items()}
        if len(set(counts.values())) > 1 or not min(counts.values()):
            found = listed(f"{count:,} in the {key}" for key, count in counts.items())
            raise InputError(f"The arrays need equally many examples, and at least one, but there are {found}.")

    def __len__(self) -> int:
        key, x = next(iter(self.arrays.items()))
        return int(x.shape[self.axes[key]])

    def take(self, indices: np.ndarray) -> Tensors:
        return {key: np.take(x, indices, self.axes[key]) for key, x in self.arrays.items()}

    def split(self) -> tuple["ExampleArrays", "ExampleArrays | None"]:
        """Return the first examples, and the last ones, which are held out.

        If the targets are classes, and that would leave one on one side alone, the last of each class are held out.
        """
        kept = len(self) - int(HELD_OUT_SHARE * len(self))
        if kept == len(self):
            return self, None
        is_held_out = np.arange(len(self)) >= kept
        classes = class_numbers(self.layout, self.arrays)
        if classes is not None and len(np.setxor1d(classes[:kept], classes[kept:])):
            is_held_out = last_of_each_class(classes, HELD_OUT_SHARE)
        first, last = (self.take(np.flatnonzero(side)) for side in (~is_held_out, is_held_out))
        return ExampleArrays(self.layout, first, self.axes), ExampleArrays(self.layout, last, self.axes)

    def shuffled(self, batch_size: int, seed: int) -> Batches:
        """Return full batches, in another order in each epoch."""
        plan = Plan(len(self), min(batch_size, len(self)), seed, last_batch="drop")
        epochs = itertools.count()
        return Batches(lambda: self._batches(plan, next(epochs)), self.layout)

    def in_order(self, batch_size: int) -> Batches:
        return Batches(lambda: self._batches(Plan(len(self), batch_size, shuffle="never"), 0), self.layout)

    def _batches(self, plan: Plan, epoch: int) -> Iterator[Tree]:
        return (list(self.take(indices).values()) for indices in plan.batches(epoch))


def first_inputs(data: UserData) -> np.ndarray:
    """Return the start of the inputs in `--data`, as the example of a model that has none."""
    for name, array in data.arrays.items():
        if name.lower().removesuffix("_train") in _INPUT_NAMES:
            return array[:DEFAULT_BATCH_SIZE]
    raise InputError(f"{data.origin} has no array 'x', and the factory gives no 'example'. Add one of them.")


def from_files(
    data: UserData, inputs: Tree, example: Tensors, axes: Axes
) -> tuple[ExampleArrays, ExampleArrays | None]:
    """Return the training and validation examples in `--data`. `inputs` is the model's example as a tree of keys."""
    training: Tensors = {}
    held_out: dict[str, Tensors] = {word: {} for word in _HELD_OUT_WORDS}
    for name, array in data.arrays.items():
        words = name.lower().split("_")
        part = next((word for word in words if word in _HELD_OUT_WORDS), None)
        plain = "_".join(word for word in words if word not in (*_HELD_OUT_WORDS, "train"))
        (held_out[part] if part else training)[plain] = array
    examples = _matched(data.origin, training, inputs, example, axes)
    validation = next((arrays for arrays in held_out.values() if arrays.keys() == training.keys()), None)
    if validation is None:
        return examples.split()
    return examples, _matched(data.origin, validation, inputs, example, axes)


def _matched(origin: str, arrays: Tensors, inputs: Tree, example: Tensors, axes: Axes) -> ExampleArrays:
    """Take the arrays that are named like the model's inputs as those, and all others as the targets."""
    rest = dict(arrays)
    keys = BatchLayout(inputs, None).input_keys
    batch_axes = dict(axes.get("batch", []))
    found, found_axes = {}, {}
    for key, (name, x) in zip(keys, example.items(), strict=True):
        names = [name.lower(), *(_INPUT_NAMES if len(example) == 1 else ()), *(rest if len(arrays) == 1 else ())]
        array = next((rest.pop(each) for each in names if each in rest), None)
        if array is not None and len(arrays) == len(example) == 1:
            array = _windows(origin, array, example, axes)
        if array is None or array.ndim != x.ndim or not np.can_cast(array.dtype, x.dtype, "same_kind"):
            wanted = listed(f"{name} {x.shape} {x.dtype}" for name, x in example.items())
            has = listed(f"{name} {array.shape} {array.dtype}" for name, array in arrays.items())
            raise InputError(
                f"{origin} does not fit the model's inputs, {wanted}: it has {has}. Pass an .npz with an array of "
                "that name for each input, and the targets under any other name."
            )
        found[key], found_axes[key] = array.astype(x.dtype, copy=False), batch_axes.get(name, 0)
    if not rest:
        return ExampleArrays(BatchLayout(inputs, only_part(inputs)), found, found_axes)
    targets = keys_for(only_part(tuple(rest.values())), "target")
    layout = BatchLayout(inputs, targets)
    axis, count = found_axes[keys[0]], found[keys[0]].shape[found_axes[keys[0]]]
    for key, array in zip(layout.keys[len(keys) :], rest.values(), strict=True):
        found[key] = array.astype(np.int64) if array.dtype.kind in "iu" else array  # torch takes no other labels
        found_axes[key] = axis if array.shape[axis : axis + 1] == (count,) else 0
    return ExampleArrays(layout, found, found_axes)


def _windows(origin: str, array: np.ndarray, example: Tensors, axes: Axes) -> np.ndarray:
    """Return the rows of a series as windows like the example's, and any other array as it is."""
    windows, (x,) = as_windows(array, example, axes), example.values()
    if windows is array:
        return array
    ((_, batch_axis),) = axes["batch"]
    if not np.array_equal(np.delete(windows.shape, batch_axis), np.delete(x.shape, batch_axis)):
        raise InputError(
            f"{origin} has {array.shape[1]} columns, which do not fit the model's input, {x.shape}. "
            "Choose them with --columns."
        )
    return windows


def made_up(inputs: Tree, example: Tensors, outputs: Tensors, seed: int) -> Iterator[Batches]:
    """Yield random inputs like the example with each kind of targets that a loss might take, the likeliest first."""
    generator = np.random.default_rng(seed)
    drawn = [list(fresh(example, generator).values()) for _ in range(_MADE_UP_BATCHES)]
    shapes = [y.shape for y in outputs.values() if y.dtype.kind == "f"]
    if not shapes:
        raise InputError("The model has no float output to take a loss of. Return its logits.")

    def with_targets(layout_of_targets: Tree, draw: list[list[np.ndarray]]) -> Batches:
        batches = [[*x, *y] for x, y in zip(drawn, draw, strict=True)]
        return Batches(lambda: iter(batches), BatchLayout(inputs, layout_of_targets))

    first = shapes[0]
    yield with_targets(Key("target"), [[_probabilities(first, generator)] for _ in drawn])
    for axis in dict.fromkeys([len(first) - 1, 1] if len(first) > 1 else []):
        labels = (*first[:axis], *first[axis + 1 :])
        yield with_targets(Key("target"), [[generator.integers(first[axis], size=labels)] for _ in drawn])
    if len(shapes) > 1:
        each_output = [[_probabilities(shape, generator) for shape in shapes] for _ in drawn]
        yield with_targets(keys_for(each_output[0], "target"), each_output)


def _probabilities(shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Return values from 0 to 1 whose rows add up to 1, which suit nearly every loss."""
    return generator.dirichlet(np.ones(shape[-1]), shape[:-1]) if shape and shape[-1] > 1 else generator.random(shape)
