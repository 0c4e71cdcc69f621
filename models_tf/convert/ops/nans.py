"""Passing NaN on where TFLite would turn it into a number. That costs time, so it is done only before a test for it."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.tensor import Tensor


def nan_mask(x: Tensor) -> Tensor:
    """Return 1 where `x` is NaN, and else 0."""
    return x.with_values(ops.not_equal(x.keras, x.keras)).cast("float32")


def with_nans(b: Builder, result: Tensor, mask: Tensor) -> Tensor:
    """Return the result with NaN where the mask is above 0."""
    return b.combine(lambda result, mask: ops.where(ops.greater(mask, 0.0), np.float32("nan"), result), result, mask)


def with_nans_of(b: Builder, result: Tensor, *operands: Any) -> Tensor:
    """Return an elementwise result with NaN where an operand is NaN, if the model looks for it later."""
    if b.keeps_nan and result.kind == "float32":
        for operand in operands:
            if isinstance(operand, Tensor):
                result = with_nans(b, result, nan_mask(operand))
    return result


def keeping_nan(pool: Callable[..., Any]) -> Callable[..., Any]:
    """Return the form of a pooling whose windows are NaN if any of their values is."""

    @functools.wraps(pool)
    def convert(b: Builder, x: Tensor, **options: Any) -> list[Tensor]:
        values, *indices = pool(b, x, **options)
        if b.keeps_nan:
            mask = nan_mask(x)
            mask.dims = x.dims
            values = with_nans(b, values, pool(b, mask, **options)[0])
        return [values, *indices]

    return convert
