"""Sizes and ranges that are known only when the model runs, which a functional model has no ops for."""

from keras import KerasTensor, ops

from models_tf.compat import OperationKind, operation_kind, origin_of


def element_count(x: KerasTensor) -> KerasTensor:
    """Return the number of elements. `ops.size` gives None while a model is being built, if an axis is free."""
    return ops.sum(ops.ones_like(x, "int32"))


def zero_from(x: KerasTensor) -> KerasTensor:
    """Return a scalar 0 that is computed from `x`. In a functional model, everything must come from an input."""
    corner = x[(slice(1),) * len(x.shape)] if x.shape else x
    return ops.sum(ops.zeros_like(corner, "int32"))


def count_to(size: KerasTensor) -> KerasTensor:
    """Return the numbers from 0 up to a scalar, as the running sum of a line of ones."""
    ones = _counted_ones(size)
    if ones is None:  # bincount is the one op whose result's length is the value of its operand, plus 1
        largest = ops.reshape(ops.maximum(ops.cast(size, "int32"), 0), [1])
        ones = ops.ones_like(ops.bincount(largest))[(slice(1, None),)]
    return ops.cumsum(ones, 0) - 1


def _counted_ones(size: KerasTensor) -> KerasTensor | None:
    """Return the ones that `element_count` has summed, if the size is from that."""
    origin = origin_of(size)
    if operation_kind(origin.operation) is not OperationKind.SUM:
        return None
    summed = origin.arguments[0]
    return ops.reshape(summed, [-1]) if operation_kind(origin_of(summed).operation) is OperationKind.ONES_LIKE else None
