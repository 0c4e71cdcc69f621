"""The one source of test inputs: more inputs like a model's example, at other sizes and with other values."""

from collections.abc import Iterator, Mapping

import numpy as np

from harness.data.scaling import Scaling
from harness.workloads.signatures import Run, Tensors

Places = list[tuple[str, int]]
"""The inputs, each with an axis, that share one size."""
Axes = dict[str, Places]
"""By a name such as `batch` or `time`."""
Sizes = dict[str, list[int]]
"""By axis."""

FIRST_RANDOM = "random input 1"
JITTER = 2**-20
"""A few of float32's last bits, as a share of a value."""
_LARGEST_EXACT = 2**12
_SEED = 6
_SPREAD = 0.01


def size_of(inputs: Tensors, places: Places) -> int:
    name, axis = places[0]
    return int(inputs[name].shape[axis])


def resized(inputs: Tensors, axes: Axes, sizes: Mapping[str, int]) -> Tensors:
    """Return the inputs cut, or repeated, to these sizes of the named axes. Lengths along them follow."""
    inputs = dict(inputs)
    for axis_name, size in sizes.items():
        before = size_of(inputs, axes[axis_name])
        for name in inputs.keys() - dict(axes[axis_name]).keys():
            if _holds_lengths(inputs[name], before):
                inputs[name] = np.array(np.ceil(inputs[name] * (size / before)).clip(max=size), inputs[name].dtype)
        for name, axis in axes[axis_name]:
            inputs[name] = np.take(inputs[name], np.arange(size) % inputs[name].shape[axis], axis)
    return inputs


def _holds_lengths(x: np.ndarray, size: int) -> bool:
    """Return whether these seem to be the lengths of sequences that are padded to this size."""
    return x.dtype.kind == "i" and x.ndim == 1 and x.size > 0 and x.max() == size > 1


def changed_axes(inputs: Tensors, example: Tensors, axes: Axes) -> tuple[str, ...]:
    """Return the axes along which the inputs have another size than the example."""
    return tuple(axis for axis, places in axes.items() if size_of(inputs, places) != size_of(example, places))


def jittered(x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return `x` with other last bits, as if it had been rounded otherwise. Whole numbers are exact, and stay."""
    if x.dtype.kind != "f":
        return x
    is_exact = (x == np.round(x)) & (np.abs(x) < _LARGEST_EXACT)
    with np.errstate(over="ignore"):
        return np.array(np.where(is_exact, x, x * generator.uniform(1 - JITTER, 1 + JITTER, x.shape)), x.dtype)


def attempt(run: Run, inputs: Tensors) -> Tensors | None:
    """Return the outputs, or None if the model refuses these inputs."""
    try:
        return run(inputs)
    except Exception:  # a model refuses a size in any way it likes
        return None


def varied_inputs(example: Tensors, axes: Axes, scaling: Mapping[str, Scaling]) -> Iterator[tuple[str, Tensors]]:
    """Yield inputs with their titles: other values, then other sizes of each axis, then of all axes at once."""
    generator = np.random.default_rng(_SEED)
    for number in (1, 2, 3):
        yield f"random input {number}", _without_new_ties(fresh(example, generator, number > 1, scaling))
    sizes, together = {}, {}
    for axis, places in axes.items():
        size = size_of(example, places)
        sizes[axis] = [1, 2, 7] if axis == "batch" else [2 * size, size + 1, size // 2 + 1, size // 2, 1]
        together[axis] = size + 2 if axis == "batch" else size + size // 2
    yield from inputs_at(sizes, example, axes, scaling)
    if len(axes) > 1:
        yield "all free axes changed", fresh(resized(example, axes, together), generator, True, scaling)


def _without_new_ties(inputs: Tensors) -> Tensors:
    """Spread out the values that `fresh` has clipped, or drawn twice. Ties are for the hard inputs."""
    generator = np.random.default_rng(_SEED)
    spread = dict(inputs)
    for name, x in inputs.items():
        if x.dtype.kind == "f" and np.isfinite(x).all() and np.unique(x).size > 2:
            spread[name] = _ties_spread(_ties_spread(x, generator), generator)  # a few meet again the first time
    return spread


def _ties_spread(x: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    _, places, counts = np.unique(x, return_inverse=True, return_counts=True)
    inwards = (x.mean() - x) * generator.uniform(0, _SPREAD, x.shape)
    return np.array(x + (counts[places] > 1) * inwards, x.dtype)


def inputs_at(
    sizes: Sizes, example: Tensors, axes: Axes, scaling: Mapping[str, Scaling]
) -> Iterator[tuple[str, Tensors]]:
    """Yield an input with its title for each of these sizes, in which only that axis differs from the example's."""
    for axis, wanted in sizes.items():
        for size in dict.fromkeys(wanted):
            if size not in (0, size_of(example, axes[axis])):
                generator = np.random.default_rng([_SEED, size])
                yield f"{axis} {size}", fresh(resized(example, axes, {axis: size}), generator, False, scaling)


def fresh(
    inputs: Tensors,
    generator: np.random.Generator,
    change_masks: bool = False,
    scaling: Mapping[str, Scaling] | None = None,
) -> Tensors:
    """Return inputs with other values in the same range. With a `scaling`, each channel keeps its own range."""
    drawn = {}
    for name, x in inputs.items():
        if scaling and name in scaling:
            values = scaling[name].invert(_values_like(scaling[name].apply(x), generator, change_masks))
        else:
            values = _values_like(x, generator, change_masks)
        drawn[name] = np.array(values, x.dtype)
    return drawn


def _values_like(x: np.ndarray, generator: np.random.Generator, change_masks: bool) -> np.ndarray:
    present = ~np.isnan(x)
    if not present.any() or np.isinf(x).any():  # infinities mark an additive mask
        return x
    values = x[present]
    if not present.all():  # NaN marks what is missing, and stays where it is
        drawn = x.copy()
        drawn[present] = _values_like(values, generator, change_masks)
        return drawn
    low, high = values.min(), values.max()
    if x.dtype.kind == "f" and low == high:
        return x * generator.uniform(0.5, 1.5, x.shape) if low else generator.standard_normal(x.shape)
    if np.isin(x, (0, 1)).all():
        return _other_mask(x, generator) if change_masks and x.ndim else x
    if x.dtype.kind != "f":
        return _in_order_of(x, generator.integers(low, high, x.shape, endpoint=True))
    return np.clip(generator.choice(values, x.shape) + generator.normal(0, 0.3 * x.std(), x.shape), low, high)


def _other_mask(mask: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Flip some entries, but never a row's first, so that no row ends up wholly masked."""
    flipped = (generator.random(mask.shape) < 0.3) & (np.arange(mask.shape[-1]) > 0)
    return np.logical_xor(mask, flipped)


def _in_order_of(x: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Sort the drawn numbers if `x` is sorted. Lengths and offsets often must be, and must start where its own do."""
    if x.ndim != 1 or not ((x[1:] >= x[:-1]).all() or (x[1:] <= x[:-1]).all()):
        return drawn
    rest = np.sort(drawn[1:])
    if x[0] == 0 and rest.size:  # offsets may also have to end where its own do
        rest[-1] = x[-1]
    return np.append(x[0], rest if x[0] < x[-1] else rest[::-1])
