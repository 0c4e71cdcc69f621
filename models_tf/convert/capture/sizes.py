"""Free sizes, with the arithmetic that tells which of them are equal.

TensorFlow knows a free size only as None. Here each is known by its values for many random sizes of the inputs. Two
with the same values are one size, and one that never changes is a number.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

_SAMPLES = 48
_LARGEST = 2**22
_FUNCTIONS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


@dataclass(frozen=True, eq=False)
class Size:
    """A free size. Equal sizes are one object."""

    name: str
    samples: np.ndarray
    """Its value for each sample of the inputs' sizes. The first is for the example."""
    sizes: "Sizes"
    recipe: "tuple[str, Length, Length] | None" = None
    """The graph's op that computes it, with the operands."""

    def __repr__(self) -> str:
        return self.name

    def __add__(self, other: "Length") -> "Length":
        return combined("add", self, other)

    def __radd__(self, other: "Length") -> "Length":
        return combined("add", self, other)

    def __sub__(self, other: "Length") -> "Length":
        return combined("sub", self, other)

    def __rsub__(self, other: "Length") -> "Length":
        return combined("sub", other, self)

    def __mul__(self, other: "Length") -> "Length":
        return combined("mul", self, other)

    def __rmul__(self, other: "Length") -> "Length":
        return combined("mul", self, other)

    def __floordiv__(self, other: "Length") -> "Length":
        return combined("floor_divide", self, other)

    def __rfloordiv__(self, other: "Length") -> "Length":
        return combined("floor_divide", other, self)

    def __neg__(self) -> "Length":
        return combined("sub", 0, self)


Length = int | Size
Shape = tuple[Length, ...]


class Sizes:
    """The free sizes of one trace."""

    def __init__(self) -> None:
        self._known: dict[bytes, Size] = {}
        self._generator = np.random.default_rng(0)

    def new(self, name: str, example: int = 1) -> Size:
        """Return a size that depends on no other. Its samples are mostly small, where slices and paddings bend."""
        small = [*range(1, _SAMPLES // 4), *self._generator.integers(_SAMPLES // 4, 64, _SAMPLES // 4 + 1)]
        large = np.geomspace(64, _LARGEST, _SAMPLES // 2 - 1) * self._generator.uniform(1, 1.5, _SAMPLES // 2 - 1)
        samples = np.append(example, self._generator.permutation([*small, *large.astype(np.int64)]))
        size = self.find(samples, name)
        assert isinstance(size, Size)
        return size

    def unknown(self) -> Size:
        """Return a size that depends on the data."""
        return self.new(f"u{len(self._known)}")

    def position_in(self, count: Length) -> Length:
        """Return a size that stands for each number from 0 up to `count`."""
        limits = np.maximum(samples_of(count), 1)
        positions = self._generator.integers(limits)
        positions[1::4] = 0
        positions[2::4] = limits[2::4] - 1
        return self.find(positions, f"step{len(self._known)}")

    def find(self, samples: np.ndarray, name: str, recipe: tuple[str, Length, Length] | None = None) -> Length:
        """Return the number or the size with these samples. If there is none yet, it gets this name and recipe."""
        samples = samples.astype(np.int64)
        if (samples == samples[0]).all():
            return int(samples[0])
        return self._known.setdefault(samples.tobytes(), Size(name, samples, self, recipe))


def samples_of(length: Length) -> np.ndarray:
    return length.samples if isinstance(length, Size) else np.full(_SAMPLES, length, np.int64)


def combined(op: str, first: Length, second: Length) -> Length:
    """Return the result of one of the graph's arithmetic ops."""
    free = [each for each in (first, second) if isinstance(each, Size)]
    if not free:
        return int(_FUNCTIONS[op](first, second))
    first, second = (each if isinstance(each, Size) else int(each) for each in (first, second))
    with np.errstate(all="ignore"):  # some samples are sizes that the model refuses
        samples = _FUNCTIONS[op](samples_of(first), samples_of(second))
    return free[0].sizes.find(samples, f"{op}({first},{second})", (op, first, second))


def product(lengths: Any) -> Length:
    result: Length = 1
    for length in lengths:
        result = combined("mul", result, length)
    return result


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that these broadcast to. Where a free size meets a number above 1, it must be that number."""
    rank = max(map(len, shapes))
    result = []
    for lengths in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        longer = [length for length in lengths if length != 1]
        fixed = [length for length in longer if isinstance(length, int)]
        result.append((fixed or longer or [1])[0])
    return tuple(result)


def sliced_length(length: Length, start: Length | None, end: Length | None, step: int) -> Length:
    """Return how many entries a slice with a positive step takes."""
    first = 0 if start is None else _place(start, length)
    last = length if end is None else _place(end, length)
    return combined("maximum", (last - first + (step - 1)) // step, 0)


def _place(bound: Length, length: Length) -> Length:
    if samples_of(bound)[0] < 0:
        return combined("maximum", length + bound, 0)
    return combined("minimum", bound, length)
