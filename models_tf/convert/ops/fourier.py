"""The Keras form of the discrete Fourier transform, as matrix products. TFLite's own takes only powers of two."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.indexing import picked, take
from models_tf.convert.ops.padding import padded
from models_tf.convert.tensor import Tensor

# A longer transform is made of two shorter ones, whose matrices are much smaller.
_LONGEST_MATRIX = 1024
# At a free length the matrices are computed in each call, and cannot be split.
_LONGEST_FREE = 4096


class _Signal(NamedTuple):
    real: Tensor
    imaginary: Tensor | None

    def changed(self, change: Callable[[Tensor], Tensor]) -> "_Signal":
        return _Signal(change(self.real), self.imaginary and change(self.imaginary))


@op("dft")
def dft(
    b: Builder,
    x: Tensor,
    imaginary: Tensor | None,
    dim: int,
    normalization: int,
    inverse: bool,
    half: bool,
    real_length: Any,
) -> list[Tensor]:
    """Transform one axis, and return both parts.

    With `half`, only the frequencies up to the middle are given. With a `real_length`, only those are taken, and
    stand for a real signal of that length. `normalization` is twice the power of the length that divides the result.
    """
    dim %= x.rank
    given = b.length(x, dim)
    length = given if real_length is None else real_length
    if isinstance(length, Tensor):
        length = length.to_keras()
    signal = _Signal(x.cast("float32"), imaginary)
    if real_length is not None:  # each frequency but the first and the middle one stands for its mirror image too
        places = b.arange(given, dim, x.rank)
        weights = places.with_values(1.0 + ops.cast(ops.not_equal(ops.mod(2 * places.keras, length), 0), "float32"))
        signal = signal.changed(lambda part: b.combine(ops.multiply, part, weights))
    results = _transformed(b, signal, dim, length, length // 2 + 1 if half else length, 1 if inverse else -1)
    if not normalization:
        return results
    divisor = (length if isinstance(length, int) else ops.cast(length, "float32")) ** (normalization / 2)
    return [part.with_values(part.keras / divisor) for part in results]


def _transformed(b: Builder, signal: _Signal, dim: int, length: Any, count: Any, sign: int) -> list[Tensor]:
    """Return the first `count` frequencies of a signal that zeros fill up to `length`."""
    if isinstance(length, int) and length > _LONGEST_MATRIX:
        factor = max(each for each in range(1, math.isqrt(length) + 1) if length % each == 0)
        if factor > 1:
            return _in_two_steps(b, signal, dim, (factor, length // factor), count, sign)
    given = b.length(signal.real, dim)
    if isinstance(length, int):
        matrices = [b.tensor(each).to_keras() for each in _turns(given, count, length, sign)]
    else:
        matrices = _free_turns(b, given, count, length, sign)

    def times(part: Tensor, matrix: Any) -> Tensor:
        rows = part.unsqueezed(0).with_last(dim + 1)
        return rows.with_values(ops.matmul(rows.keras, matrix)).squeezed(0)

    return _product(b, signal, matrices, times)


def _in_two_steps(
    b: Builder, signal: _Signal, dim: int, factors: tuple[int, int], count: int, sign: int
) -> list[Tensor]:
    """Take one step of Cooley and Tukey's algorithm."""
    rows, columns = factors
    missing = {dim: (0, rows * columns - b.length(signal.real, dim))}
    places = np.arange(rows * columns).reshape(factors)
    table = signal.changed(lambda part: take(b, padded(part, missing), dim, b.tensor(places)))
    table = _Signal(*_transformed(b, table, dim, rows, rows, sign))
    later_axes = [1] * (signal.real.rank - dim - 1)
    twiddles = [each.reshape(rows, columns, *later_axes) for each in _turns(rows, columns, rows * columns, sign)]
    table = _Signal(*_product(b, table, twiddles, lambda part, factor: b.combine(ops.multiply, part, factor)))
    frequencies = np.arange(count)
    wanted = [b.tensor(frequencies % rows), b.tensor(frequencies // rows)]
    results = [
        picked(b, part, [dim, dim + 1], wanted) for part in _transformed(b, table, dim + 1, columns, columns, sign)
    ]
    return [part.permuted([*range(1, dim + 1), 0, *range(dim + 1, part.rank)]) for part in results]


def _product(b: Builder, signal: _Signal, factor: list[Any], times: Any) -> list[Tensor]:
    """Return both parts of the complex product with a factor, which is given as its two parts."""
    real, imaginary = (times(signal.real, each) for each in factor)
    if signal.imaginary is None:
        return [real, imaginary]
    return [
        b.combine(ops.subtract, real, times(signal.imaginary, factor[1])),
        b.combine(ops.add, imaginary, times(signal.imaginary, factor[0])),
    ]


def _turns(rows: int, columns: int, length: int, sign: int) -> list[np.ndarray]:
    """Return the cosine and sine of row * column / length of a turn. Rounding makes their zeros exact."""
    angles = sign * 2 * np.pi * (np.outer(np.arange(rows), np.arange(columns)) % length) / length
    return [(each.round(12) + 0.0).astype(np.float32) for each in (np.cos(angles), np.sin(angles))]


def _free_turns(b: Builder, rows: Any, columns: Any, length: Any, sign: int) -> list[Any]:
    b.refuse(
        ops.greater(length, _LONGEST_FREE),
        f"a Fourier transform along a free axis is longer than {_LONGEST_FREE:,}",
        f"its matrix would be huge, at {b.node.source}",
    )
    row_numbers, column_numbers = (b.arange(ops.minimum(count, _LONGEST_FREE)).keras for count in (rows, columns))
    steps = ops.mod(ops.expand_dims(row_numbers, 1) * column_numbers, length)
    angles = ops.cast(steps, "float32") / ops.cast(length, "float32") * (sign * 2 * math.pi)
    return [ops.cos(angles), ops.where(ops.equal(ops.mod(2 * steps, length), 0), 0.0, ops.sin(angles))]
