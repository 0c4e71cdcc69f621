"""Inputs of the example's shape whose values look for trouble: zeros, padding, ties, NaN, and extreme numbers."""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.graph.guards import VALUES, Guard, Term, term
from harness.model.cases import Difficulty
from harness.model.inputs import attempt, fresh
from harness.numerics import largest_value
from harness.workloads.signatures import Run, Tensors

_SEED = 15
_MOST_INPUTS_CHANGED_ALONE = 4
# Factors on the example's values. Squares begin to overflow at 1e19, and have become 0 at 1e-25.
_LARGER = {4.0: Difficulty.HARD, 30.0: Difficulty.HARD, 1e4: Difficulty.LARGE, 1e9: Difficulty.EXTREME}
_OVERFLOWING = (1e19, 1e30)
# A runtime may be wrong only just below an overflow, and the model's own gain decides where that lies.
_NEAR_OVERFLOW = (1e18, 2e18, 5e18, 2e19, 5e19, 1e20, 2e20, 5e20)
_SMALLER = {1e-4: Difficulty.HARD, 1e-12: Difficulty.EXTREME, 1e-25: Difficulty.EXTREME}
# Products of the first pass 32 bits. float32 cannot hold the second, nor int32 the third.
_INTEGER_BITS = {17: Difficulty.LARGE, 31: Difficulty.LARGE, 40: Difficulty.LARGE, 61: Difficulty.EXTREME}
_NOT_FINITE = {"NaN": np.nan, "infinity": np.inf, "minus infinity": -np.inf}
_SINGLE_PLACES = 6
_SLOWEST_TRIAL_S = 0.25
_LARGEST_NORMAL_DRAW = 5.0  # an example of zeros is tried with such draws


class HardInput(NamedTuple):
    inputs: Tensors
    difficulty: Difficulty


class _Variant(NamedTuple):
    """Other values for one input."""

    title: str
    values: np.ndarray
    difficulty: Difficulty = Difficulty.HARD


def hard_values(run: Run, example: Tensors) -> dict[str, HardInput]:
    """Return hard inputs by title. Each kind of value goes into all inputs at once, and into the first few alone."""
    generator = np.random.default_rng(_SEED)
    plain = fresh(example, generator)
    if attempt(run, plain) is None:
        plain = example
    alone, together = {}, dict[str, HardInput]()
    for number, (name, x) in enumerate(plain.items()):
        is_alone = number < _MOST_INPUTS_CHANGED_ALONE
        last = _largest_taken(run, plain, name) if is_alone and x.dtype.kind in "iu" and x.size else None
        for title, values, difficulty in _variants(x, last, generator):
            values = np.array(values, x.dtype)
            if is_alone:
                alone[f"{title} in {name}"] = HardInput({**plain, name: values}, difficulty)
            if len(plain) > 1:
                together.setdefault(f"{title} in all inputs", HardInput(dict(plain), difficulty)).inputs[name] = values
    return alone | together


def rarer_values(example: Tensors) -> dict[str, HardInput]:
    """Return more hard inputs by title, for a model that is quick to run. Each goes into all inputs at once."""
    generator = np.random.default_rng(_SEED)
    found: dict[str, HardInput] = {}
    for name, x in example.items():
        for title, values, difficulty in _rarer_variants(x, generator):
            found.setdefault(title, HardInput(dict(example), difficulty)).inputs[name] = np.array(values, x.dtype)
    return found


def value_guards(example: Tensors) -> list[Guard]:
    """Return the guards that can keep each of the hard values out of a file that gets them wrong.

    Those that refuse least come first. A limit is the value tried before the one that it keeps out.
    """
    guards = []
    for name, x in example.items():
        if x.dtype == bool:
            continue
        magnitudes = term("abs", term(VALUES, name))
        if x.dtype.kind == "f":
            scale = largest_value(x) or _LARGEST_NORMAL_DRAW
            is_infinite = term("any", term("equal", magnitudes, math.inf))
            guards.append(Guard(is_infinite, "a runtime treats infinity otherwise than the source does"))
            total = term("sum", magnitudes)  # a sum is faster than a comparison of each value
            has_nan = term("isnan", total)
            if not np.isinf(x).any():  # an infinity soon becomes NaN, in a difference or a product with 0
                has_nan = term("logical_or", has_nan, term("equal", total, math.inf))
            guards.append(Guard(has_nan, "a runtime treats NaN otherwise than the source does"))
            guards += [_too_small(magnitudes, _rounded_up(scale * factor) / 10) for factor in list(_SMALLER)[-2::-1]]
            guards += [_too_large(magnitudes, _rounded_up(scale * factor)) for factor in reversed(_LARGER)]
        else:
            guards += [_too_large(magnitudes, 2.0**bits) for bits in list(_INTEGER_BITS)[-2::-1]]
    return guards


def _too_large(magnitudes: Term, limit: float) -> Guard:
    return Guard(
        term("any", term("greater", magnitudes, limit)), "a runtime computes otherwise with such large numbers"
    )


def _too_small(magnitudes: Term, limit: float) -> Guard:
    are_small = term("logical_not", term("any", term("greater", magnitudes, limit)))
    condition = term("logical_and", are_small, term("any", term("greater", magnitudes, 0.0)))
    return Guard(condition, "a runtime computes otherwise with such small numbers")


def _rounded_up(value: float) -> float:
    """Return the value, rounded up to one digit."""
    unit = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / unit) * unit


def _variants(x: np.ndarray, last: int | None, generator: np.random.Generator) -> Iterator[_Variant]:
    if not x.size:
        return
    yield _Variant("zeros", np.zeros_like(x))
    yield from _paddings(x, 0, "zero")
    if _is_mask(x):
        masked = -np.inf if np.isinf(x).any() else 1
        yield _Variant("a full mask", np.full(x.shape, masked))
        yield from _paddings(x, masked, "mask")
    elif x.dtype.kind == "f":
        yield from _floats(x, generator)
    if last is not None:
        yield from _integers(x, last, generator)


def _is_mask(x: np.ndarray) -> bool:
    return x.dtype == bool or bool(np.isin(x, (0, 1, -np.inf)).all() and x.any())


def _paddings(x: np.ndarray, value: float, kind: str) -> Iterator[_Variant]:
    """Yield `x` with the second half of each axis filled. Along the batch, that gives rows of nothing but padding."""
    for axis, size in enumerate(x.shape[:3]):
        if size > 1:
            padded = x.copy()
            np.moveaxis(padded, axis, 0)[size // 2 :] = value
            yield _Variant(f"{kind} padding along axis {axis}", padded)


def _floats(x: np.ndarray, generator: np.random.Generator) -> Iterator[_Variant]:
    finite = np.nan_to_num(x, posinf=0, neginf=0)
    unit = largest_value(x) or 1.0
    yield _Variant("ties", np.round(2 * finite / unit))
    yield _Variant("one value throughout", np.full(x.shape, unit))
    yield _Variant("negative values", -np.abs(finite))
    yield from _scaled(x, _LARGER | dict.fromkeys(_OVERFLOWING, Difficulty.EXTREME) | _SMALLER)
    for word, value in _NOT_FINITE.items():
        # Which operand of a maximum is NaN decides what a runtime makes of it, so several places are tried.
        scattered = generator.choice(x.size, 1 + x.size // 8).tolist()
        places = {"first": [0], "last": [x.size - 1], "scattered": scattered}
        for where, chosen in places.items():
            values = x.copy()
            values.flat[chosen] = value
            yield _Variant(f"{word} ({where})", values, Difficulty.NOT_FINITE)
    for title, values, _ in _paddings(x, np.nan, "NaN"):
        yield _Variant(title, values, Difficulty.NOT_FINITE)


def _rarer_variants(x: np.ndarray, generator: np.random.Generator) -> Iterator[_Variant]:
    if not x.size or not (_is_mask(x) or x.dtype.kind == "f"):
        return
    if x.ndim > 1:
        yield from _single_frames(x)
    if _is_mask(x):
        return
    yield from _scaled(x, dict.fromkeys(_NEAR_OVERFLOW, Difficulty.EXTREME))
    for word, value in _NOT_FINITE.items():
        for number, place in enumerate(generator.permutation(x.size)[:_SINGLE_PLACES], 1):
            values = x.copy()
            values.flat[place] = value
            yield _Variant(f"{word} (at random place {number})", values, Difficulty.NOT_FINITE)


def _single_frames(x: np.ndarray) -> Iterator[_Variant]:
    """Yield one large frame with padding after it. Its attention score may lie below what stands for a masked one."""
    for factor in (1e4, 1e9):
        if _is_mask(x):  # its first entry says which value means visible
            values = np.full(x.shape, -np.inf if np.isinf(x).any() else 1.0 - x.flat[0])
            values[..., 0] = x.flat[0]
        else:
            values = np.zeros(x.shape)
            values[:, 0] = x[:, 0] * factor
        yield _Variant(f"one frame times {factor:g}, and padding", values, _LARGER[factor])


def _scaled(x: np.ndarray, factors: dict[float, Difficulty]) -> Iterator[_Variant]:
    for factor, difficulty in factors.items():
        if largest_value(x) * factor < np.finfo(np.float32).max:
            yield _Variant(f"values times {factor:g}", x * factor, difficulty)


def _integers(x: np.ndarray, last: int, generator: np.random.Generator) -> Iterator[_Variant]:
    """Yield whole numbers up to `last`, the largest that the model takes."""
    if last < 2 ** max(_INTEGER_BITS):
        yield _Variant("the largest number that it takes", np.full(x.shape, last))
        yield _Variant("the whole range", generator.integers(0, last, x.shape, endpoint=True))
    if _is_mask(x):
        return
    yield _Variant("small numbers", generator.integers(0, min(last, 3), x.shape, endpoint=True))
    is_signed = x.dtype.kind == "i"
    if is_signed:
        yield _Variant("negative values", -x - 1)
    for bits, difficulty in _INTEGER_BITS.items():
        if 2**bits - 1 <= last:
            large = generator.integers(2 ** (bits - 1), 2**bits, x.shape)
            yield _Variant(f"numbers of {bits} bits", large, difficulty)
            if is_signed:
                yield _Variant(f"negative numbers of {bits} bits", -large, difficulty)


def _largest_taken(run: Run, inputs: Tensors, name: str) -> int:
    """Return the largest number that the model takes in this input, such as its last token."""
    x = inputs[name]
    started = time.process_time()
    run(inputs)
    time_limit = _SLOWEST_TRIAL_S + 4 * (time.process_time() - started)

    def takes(number: int) -> bool:
        started = time.process_time()
        outputs = attempt(run, {**inputs, name: np.full_like(x, number)})
        # A number that the model uses as a size would soon fill the memory.
        return outputs is not None and time.process_time() - started < time_limit

    most = int(np.iinfo(x.dtype).max)
    taken = max(int(x.max()), 0)
    refused = min(4 * taken + 4, most)
    while taken < most and takes(refused):
        taken, refused = refused, min(4 * refused, most)
    while refused - taken > 1:
        middle = (taken + refused) // 2
        taken, refused = (middle, refused) if takes(middle) else (taken, middle)
    return taken
