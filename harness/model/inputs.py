"""More inputs like a model's example, and finding by trial which of their axes may change."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from harness.errors import InputError, listed
from harness.workloads.description import Tensors

Places = list[tuple[str, int]]
"""The inputs and their axes that share one size."""
Axes = dict[str, Places]
Run = Callable[[Tensors], Tensors]

_COMBINATIONS = 64


def size_of(inputs: Tensors, places: Places) -> int:
    return int(inputs[places[0][0]].shape[places[0][1]])


def resized(inputs: Tensors, axes: Axes, sizes: Mapping[str, int]) -> Tensors:
    """Cut, or repeated to length."""
    inputs = dict(inputs)
    for axis_name, size in sizes.items():
        for name, axis in axes[axis_name]:
            inputs[name] = np.take(inputs[name], np.arange(size) % inputs[name].shape[axis], axis)
    return inputs


def fresh(inputs: Tensors, generator: np.random.Generator, bold: bool = False) -> Tensors:
    """Other values in the same range. Masks keep their pattern, unless `bold`."""
    return {name: np.array(_like(x, generator, bold), x.dtype) for name, x in inputs.items()}


def _like(x: np.ndarray, generator: np.random.Generator, bold: bool) -> np.ndarray:
    if not (x.size and np.isfinite(x).all()):
        return x
    low, high = x.min(), x.max()
    if x.dtype.kind == "f" and low == high:
        return x * generator.uniform(0.5, 1.5, x.shape) if low else generator.standard_normal(x.shape)
    if np.isin(x, (0, 1)).all():
        flipped = (generator.random(x.shape) < 0.3) & (np.arange(x.shape[-1]) > 0) if bold and x.ndim else False
        return np.logical_xor(x, flipped)
    if x.dtype.kind != "f":
        return _in_order_of(x, generator.integers(low, high, x.shape, endpoint=True))
    return np.clip(generator.choice(x.ravel(), x.shape) + generator.normal(0, 0.3 * x.std(), x.shape), low, high)


def _in_order_of(x: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Lengths and offsets must often be sorted, and start where the example's do."""
    if x.ndim != 1 or not ((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all()):
        return drawn
    rest = np.sort(drawn[1:])
    return np.append(x[0], rest if x[0] < x[-1] else rest[::-1])


def attempt(run: Run, inputs: Tensors) -> Tensors | None:
    try:
        return run(inputs)
    except Exception:  # a model refuses a size in any way it likes
        return None


def find_axes(run: Run, example: Tensors) -> Axes:
    """`batch` is an axis along which nothing mixes, or else axis 0. `time` is the first other that can change."""
    first = next(iter(example.values()))
    axes: Axes = {}
    for axis in range(min(2, first.ndim)):
        size = 5 if first.shape[axis] == 3 else 3
        if places := _working(run, example, axis, [], [size]):
            independent = _independent(run, resized(example, {"batch": places}, {"batch": size}), places)
            if independent or not axis:
                axes["batch"] = places
            if independent:
                break
    taken = axes.get("batch", [])
    for axis, size in enumerate(first.shape):
        sizes = [other for other in (24, 2 * size, size // 2) if other not in (0, size)]
        if (next(iter(example)), axis) not in taken and (places := _working(run, example, axis, taken, sizes)):
            return axes | {"time": places}
    return axes


def shrunk(run: Run, example: Tensors, most: int) -> Tensors:
    """With every long axis of the first input cut that the model lets be cut, the longest first."""
    shape = next(iter(example.values())).shape
    for axis in sorted((axis for axis, size in enumerate(shape) if size > most), key=lambda axis: -shape[axis]):
        if places := _working(run, example, axis, [], [most]):
            example = resized(example, {"axis": places}, {"axis": most})
    return example


def _working(run: Run, example: Tensors, axis: int, taken: Places, sizes: Sequence[int]) -> Places | None:
    for size, places in itertools.product(sizes, list(_placements(example, axis, taken))):
        if attempt(run, resized(example, {"axis": places}, {"axis": size})) is not None:
            return places
    return None


def _placements(example: Tensors, axis: int, taken: Places) -> Iterator[Places]:
    """Each other input may have the axis once, several times, or not at all."""
    first, *others = example
    choices = []
    for name in others:
        equal = [(name, at) for at, size in enumerate(example[name].shape) if size == example[first].shape[axis]]
        equal = [place for place in equal if place not in taken]
        choices.append([*([place] for place in equal), *[equal] * (len(equal) > 1), []])
    for chosen in itertools.islice(itertools.product(*choices), _COMBINATIONS):
        yield [(first, axis), *itertools.chain(*chosen)]


def _independent(run: Run, inputs: Tensors, places: Places) -> bool:
    """Whether changing the first entry along this axis leaves the others of the first output alone."""
    (name, axis), generator, size = places[0], np.random.default_rng(0), size_of(inputs, places)
    inputs = fresh(inputs, generator)
    changed = inputs[name].copy()
    np.moveaxis(changed, axis, 0)[0] = np.moveaxis(fresh(inputs, generator, bold=True)[name], axis, 0)[0]
    before, after = attempt(run, inputs), attempt(run, {**inputs, name: changed})
    if not (before and after):
        return False
    equal = np.isclose(next(iter(before.values())), next(iter(after.values())), 1e-4, 1e-6, equal_nan=True)
    return any(length == size and np.moveaxis(equal, at, 0)[1:].all() for at, length in enumerate(equal.shape))


def chosen_axes(wanted: Sequence[str], found: Axes, example: Tensors) -> Axes:
    """`batch`, `time`, or places such as `image:2` and `source:1+mask:1`."""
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
