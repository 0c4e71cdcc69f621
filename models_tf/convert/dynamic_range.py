"""An `arange` up to a size that is known only when the model runs, which a functional model otherwise lacks.

It is the running sum of a line of ones. That line is made from the tensors whose axes the size was computed from.
"""

import math
from typing import Any

import numpy as np
from keras import KerasTensor, layers, ops

from models_tf.compat import OperationKind, operation_kind, origin_of
from models_tf.convert.tensor import Unsupported


def element_count(x: KerasTensor) -> KerasTensor:
    """Return the number of elements. `ops.size` gives None while a model is being built, if an axis is free."""
    return ops.sum(ops.ones_like(x, "int32"))


def zero_from(x: KerasTensor) -> KerasTensor:
    """Return a scalar 0 that is computed from `x`. In a functional model, everything must come from an input."""
    corner = x[(slice(1),) * len(x.shape)] if x.shape else x
    return ops.sum(ops.zeros_like(corner, "int32"))


def count_to(size: KerasTensor) -> KerasTensor:
    """Return the numbers from 0 up to `size`, a scalar that is computed from the lengths of axes."""
    ones = _enough_ones(size)
    if isinstance(ones, int):
        ones = ops.cast(size, "int32") * 0 + np.ones(ones, np.int32)
    numbers = ops.cumsum(ones, 0) - 1
    if _made_by(size) is OperationKind.SUM:  # the length of an axis, for which there are exactly enough
        return numbers
    return ops.cast(ops.nonzero(ops.less(numbers, size))[0], "int32")


def _made_by(x: KerasTensor) -> OperationKind | None:
    return operation_kind(origin_of(x).operation)


def _enough_ones(size: Any) -> Any:
    """Return a line of at least `size` ones, or only their number if no free axis decides it."""
    if isinstance(size, str):  # the type of a cast
        return 0
    if not isinstance(size, KerasTensor):
        return math.ceil(abs(float(size)))
    origin = origin_of(size)
    if _made_by(size) is OperationKind.SUM:
        summed = origin.arguments[0]
        if _made_by(summed) is OperationKind.ONES_LIKE:  # from element_count
            return ops.reshape(summed, [-1])
        if _made_by(summed) is OperationKind.ZEROS_LIKE:  # from zero_from
            return 0
    if isinstance(origin.operation, layers.InputLayer) or size.shape:
        raise Unsupported("a size that depends on the data")
    parts = [_enough_ones(operand) for operand in origin.arguments]
    lines = [part for part in parts if not isinstance(part, int)]
    numbers = [part for part in parts if isinstance(part, int)]
    # Only a product can be larger than the sum of its operands.
    if _made_by(size) is OperationKind.MULTIPLY:
        return _ones_for_product(lines, numbers)
    return _ones_for_sum(lines, numbers)


def _ones_for_product(lines: list[KerasTensor], numbers: list[int]) -> Any:
    if not lines:
        return math.prod(numbers)
    if len(lines) == 2:
        return ops.reshape(ops.expand_dims(lines[0], 1) * lines[1], [-1])
    return ops.tile(lines[0], [max(1, numbers[0])])


def _ones_for_sum(lines: list[KerasTensor], numbers: list[int]) -> Any:
    if not lines:
        return sum(numbers)
    line = ops.concatenate(lines) if len(lines) > 1 else lines[0]
    return ops.pad(line, [[0, sum(numbers)]], constant_values=1) if sum(numbers) else line
