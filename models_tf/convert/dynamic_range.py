"""0, 1, 2 and so on up to a size that is only known when the model runs. A functional model has no such `arange`."""

import math
from typing import Any

import numpy as np
from keras import KerasTensor, ops

from models_tf.convert.tensor import Unsupported


def element_count(x: KerasTensor) -> KerasTensor:
    """`ops.size` gives None while a model is being built, if an axis is free."""
    return ops.sum(ops.ones_like(x, "int32"))


def zero_from(x: KerasTensor) -> KerasTensor:
    """In a functional model, everything must come from an input."""
    return ops.sum(ops.zeros_like(x[(slice(1),) * len(x.shape)] if x.shape else x, "int32"))


def count_to(size: KerasTensor) -> KerasTensor:
    """The length of an axis is counted along that axis. Any other size is cut from a line that is long enough."""
    ones = _ones_for(size)
    if isinstance(ones, int):
        ones = ops.cast(size, "int32") * 0 + np.ones(ones, np.int32)
    counted = ops.cumsum(ones, 0) - 1
    return counted if _made_by(size)[0] == "Sum" else ops.cast(ops.nonzero(ops.less(counted, size))[0], "int32")


def _made_by(x: KerasTensor) -> tuple[str, list[Any]]:
    operation, node, _ = x._keras_history
    return type(operation).__name__, list(operation._inbound_nodes[node].arguments.args)


def _ones_for(size: Any) -> Any:
    """At least as many ones as the size is large, or their number. Only a product outgrows the sum of its operands."""
    if not isinstance(size, KerasTensor):
        return math.ceil(abs(float(size))) if not isinstance(size, str) else 0
    kind, operands = _made_by(size)
    if kind == "Sum" and (summed := _made_by(operands[0])[0]) in ("OnesLike", "ZerosLike"):
        return ops.reshape(operands[0], [-1]) if summed == "OnesLike" else 0
    if kind == "InputLayer" or size.shape:
        raise Unsupported("a size that depends on the data")
    parts = [_ones_for(operand) for operand in operands]
    lines, numbers = (
        [part for part in parts if not isinstance(part, int)],
        [part for part in parts if isinstance(part, int)],
    )
    if not lines:
        return math.prod(numbers) if kind == "Multiply" else sum(numbers)
    if kind == "Multiply" and len(lines) == 2:
        return ops.reshape(ops.expand_dims(lines[0], 1) * lines[1], [-1])
    if kind == "Multiply":
        return ops.tile(lines[0], [max(1, numbers[0])])
    line = ops.concatenate(lines) if len(lines) > 1 else lines[0]
    return ops.pad(line, [[0, sum(numbers)]], constant_values=1) if sum(numbers) else line
