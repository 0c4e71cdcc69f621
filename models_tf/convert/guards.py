"""Guards inside a Keras model. TFLite drops an assertion, but every runtime fails on an index that is out of range."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from harness.graph.guards import SIZE, Guard, Term
from models_tf.convert.tensor import Tensor


class _Functions:
    """The functions of a guard's condition: Keras's, but for those that TFLite lacks."""

    def __getattr__(self, name: str) -> Any:
        return getattr(ops, name)

    @staticmethod
    def isnan(x: Any) -> Any:
        return ops.not_equal(x, x)

    @staticmethod
    def trunc(x: Any) -> Any:
        return ops.cast(x, "int32")

    @staticmethod
    def floor(x: Any) -> Any:
        return ops.cast(ops.floor(ops.cast(x, "float32")), "int32")

    @staticmethod
    def ceil(x: Any) -> Any:
        return ops.cast(ops.ceil(ops.cast(x, "float32")), "int32")


def is_refused(guard: Guard, inputs: Mapping[str, Tensor]) -> Any:
    """Return the guard's condition as a Keras tensor."""

    def read(leaf: Term) -> Any:
        x = inputs[leaf.operands[0]]
        if leaf.function != SIZE:
            return x.cast("float32").keras
        return x.counted(leaf.operands[1])

    return guard.condition.evaluate(_Functions(), read)


def guarded(outputs: Sequence[Any], conditions: Sequence[Any]) -> list[Any]:
    """Return the outputs, which can now be computed only if no element of any condition is true."""
    if not conditions:
        return list(outputs)
    zero = functools.reduce(ops.add, map(_zero_unless, conditions))
    return [depending_on(output, zero) for output in outputs]


def _zero_unless(condition: Any) -> Any:
    """Each condition has a lookup of its own, so that an integer file can drop those that it does not need."""
    is_refused = ops.any(condition) if condition.shape else condition
    index = 2 * ops.cast(is_refused, "int32")  # TFLite's converter fails on a bare cast as an index
    return ops.take(np.zeros(1, np.int32), index, 0)


def depending_on(x: Any, zero: Any) -> Any:
    """Return the values of `x`, computed from this scalar 0 too."""
    join = ops.logical_or if x.dtype == "bool" else ops.add
    return join(x, ops.cast(zero, x.dtype))
