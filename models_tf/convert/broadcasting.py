"""Prepares the operands of an elementwise op, which may hold their axes in different orders."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from models_tf.convert.tensor import Order, Tensor, Weight, common_order, kind_of, merged


class Operands(NamedTuple):
    """Keras tensors, arrays and numbers that broadcast against each other."""

    values: list[Any]
    order: Order
    """The torch axes that they hold. An operand of lower rank holds the last of these."""
    rank: int

    def result(self, keras: Any) -> Tensor:
        """Return the tensor for what an elementwise function made of these operands."""
        return Tensor(keras, self.order[len(self.order) - len(keras.shape) :], self.rank)


def align(values: Sequence[Any], kinds: Sequence[str]) -> Operands:
    """Cast each value to its kind, and give all one order of axes. At least one must be a `Tensor`."""
    rank = max(value.rank if isinstance(value, Tensor) else np.ndim(value) for value in values)
    values = [value.widened(rank) if isinstance(value, Tensor) else np.array(value, ndmin=rank) for value in values]
    tensors = [value for value in values if isinstance(value, Tensor)]
    arrays = [value for value in values if not isinstance(value, Tensor)]
    array_axes = [axis for array in arrays for axis in range(rank) if array.shape[axis] != 1]
    order = merged(common_order(tensors), array_axes)
    operands = []
    for value, kind in zip(values, kinds, strict=True):
        if isinstance(value, Tensor):
            first = min(map(order.index, value.order), default=len(order))
            operands.append(value.cast(kind).to_keras(order[first:]))
        else:
            operands.append(_in_order(value.astype(kind), order))
    return Operands(operands, order, rank)


def _in_order(array: np.ndarray, order: Order) -> Any:
    """Return the array with only these axes, or its value if it has just one."""
    if array.size == 1:
        return array.item()
    left_out = [axis for axis in range(array.ndim) if axis not in order]
    array = array.transpose([*left_out, *order])
    return array.reshape(array.shape[len(left_out) :])


def widest_kind(values: Sequence[Any]) -> str:
    """Return the first of float32, int64 and int32 that any value needs."""
    kinds = [needed_kind(value) for value in values]
    return next((kind for kind in ("float32", "int64") if kind in kinds), "int32")


def needed_kind(value: Any) -> str:
    """Return the kind of a tensor or a weight, or the smallest that holds a constant."""
    if isinstance(value, Tensor):
        return value.kind
    if isinstance(value, Weight):
        return "float32"
    array = np.asarray(value)
    fits_int32 = array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32))
    return "int32" if fits_int32 else kind_of(array.dtype)
