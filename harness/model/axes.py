"""Finding by trial which axes of a model's inputs may change their size."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from harness.errors import InputError, listed
from harness.model.inputs import Axes, Places, attempt, fresh, resized, size_of
from harness.model.thrift import FEW_ROWS, Thrift
from harness.workloads.signatures import Run, Tensors

_MOST_PLACEMENTS = 64


def find_axes(run: Run, example: Tensors, declared: Sequence[tuple[str, int]] = ()) -> Axes:
    """Return `batch` and `time` as far as the model has them, and each other axis that it has `declared` free."""
    axes = _batch_and_time(run, example)

    def run_in_order(inputs: Tensors) -> Tensors:
        return run({name: inputs[name] for name in example})

    for name, axis in declared:
        taken = [place for places in axes.values() for place in places]
        if (name, axis) not in taken:
            leading = {name: example[name]} | example
            if places := _resizable(run_in_order, leading, axis, taken, [2 * example[name].shape[axis]]):
                axes["+".join(f"{name}:{axis}" for name, axis in places)] = places
    return axes


def find_thrift(run: Run, example: Tensors, short: Tensors, axes: Axes) -> Thrift | None:
    """Return how to spare runs, if the example could be cut to `short` and its rows can run side by side."""
    if short is example:
        return None
    batch = [(name, 0) for name in example]
    short = resized(example, axes, {axis: size_of(short, places) for axis, places in axes.items()})
    if all(short[name].shape[1:] == x.shape[1:] for name, x in example.items()) or axes.get("batch") != batch:
        return None
    rows = {"batch": min(FEW_ROWS, size_of(example, batch))}
    probe = resized(short, axes, {"batch": FEW_ROWS + 1})
    if not _is_independent(run, probe, batch) or any(y.shape[:1] != (FEW_ROWS + 1,) for y in run(probe).values()):
        return None
    return Thrift(resized(example, axes, rows), resized(short, axes, rows))


def _batch_and_time(run: Run, example: Tensors) -> Axes:
    """`batch` is an axis along which nothing mixes, or else axis 0. `time` is the first other axis that can change."""
    batch = _find_batch(run, example)
    axes = {"batch": batch} if batch else {}
    first_name, first = next(iter(example.items()))
    for axis, size in enumerate(first.shape):
        if (first_name, axis) in batch:
            continue
        sizes = [other for other in (24, 2 * size, size // 2) if other not in (0, size)]
        if places := _resizable(run, example, axis, batch, sizes):
            return axes | {"time": places}
    return axes


def _find_batch(run: Run, example: Tensors) -> Places:
    first = next(iter(example.values()))
    fallback: Places = []
    for axis in range(min(2, first.ndim)):
        size = 5 if first.shape[axis] == 3 else 3
        places = _resizable(run, example, axis, [], [size])
        if places and _is_independent(run, resized(example, {"batch": places}, {"batch": size}), places):
            return places
        if places and axis == 0:
            fallback = places
    return fallback


def shrunk(run: Run, example: Tensors, most: int) -> Tensors:
    """Return the example with each long axis of its first input cut to `most`, where the model allows that."""
    shape = next(iter(example.values())).shape
    long_axes = [axis for axis, size in enumerate(shape) if size > most]
    for axis in sorted(long_axes, key=lambda axis: -shape[axis]):
        if places := _resizable(run, example, axis, [], [most]):
            example = resized(example, {"axis": places}, {"axis": most})
    return example


def _resizable(run: Run, example: Tensors, axis: int, taken: Places, sizes: Sequence[int]) -> Places | None:
    """Return the places that must change with this axis of the first input, or None if it cannot take these sizes."""
    for size, places in itertools.product(sizes, list(_placements(example, axis, taken))):
        if attempt(run, resized(example, {"axis": places}, {"axis": size})) is not None:
            return places
    return None


def _placements(example: Tensors, axis: int, taken: Places) -> Iterator[Places]:
    """Yield the ways in which other inputs may share this axis of the first: once, several times, or not at all."""
    first, *others = example
    choices_by_input = []
    for name in others:
        equal = [(name, at) for at, size in enumerate(example[name].shape) if size == example[first].shape[axis]]
        equal = [place for place in equal if place not in taken]
        choices = [[place] for place in equal]
        if len(equal) > 1:
            choices.append(equal)
        choices_by_input.append([*choices, []])
    for chosen in itertools.islice(itertools.product(*choices_by_input), _MOST_PLACEMENTS):
        yield [(first, axis), *itertools.chain(*chosen)]


def _is_independent(run: Run, inputs: Tensors, places: Places) -> bool:
    """Return whether changing the first entry along this axis leaves alone the others of an output that has it."""
    name, axis = places[0]
    generator = np.random.default_rng(0)
    inputs = fresh(inputs, generator)
    changed = inputs[name].copy()
    np.moveaxis(changed, axis, 0)[0] = np.moveaxis(fresh(inputs, generator, change_masks=True)[name], axis, 0)[0]
    before, after = attempt(run, inputs), attempt(run, {**inputs, name: changed})
    if not (before and after):
        return False
    for name, output in before.items():
        equal = np.isclose(output, after[name], 1e-4, 1e-6, equal_nan=True)
        if candidates := [at for at, length in enumerate(equal.shape) if length == size_of(inputs, places)]:
            return any(np.moveaxis(equal, at, 0)[1:].all() for at in candidates)
    return False


def chosen_axes(wanted: Sequence[str], found: Axes, example: Tensors) -> Axes:
    """Return the axes that `--dynamic` names: `batch`, `time`, or places such as `image:2` and `source:1+mask:1`."""
    axes: Axes = {}
    for text in wanted:
        if text in found:
            axes[text] = found[text]
            continue
        if text in ("batch", "time"):
            raise InputError(
                f"The model runs with no other {text} size than its example's, so that axis cannot be freed. "
                "Leave it out of --dynamic, or name the axis as INPUT:AXIS."
            )
        parts = [part.partition(":") for part in text.split("+")]
        if not all(name in example and axis.isdigit() and int(axis) < example[name].ndim for name, _, axis in parts):
            raise InputError(
                f"--dynamic takes batch, time or INPUT:AXIS, not '{text}'. The inputs are {listed(example)}."
            )
        axes[text] = [(name, int(axis)) for name, _, axis in parts]
    return axes
