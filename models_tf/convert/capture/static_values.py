"""Computing the ops whose inputs are all known while a model is captured: constants, and arithmetic on shapes."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from models_tf.convert.capture.sizes import Size, combined, product, samples_of

# These stay ops if their result is larger than a shape. They read better so, and their size may follow a loop's length.
_GROWING = ("Range", "Fill", "Tile", "BroadcastTo")
_LONGEST_SHAPE = 8
_ARITHMETIC = {
    **{"Add": "add", "AddV2": "add", "Sub": "sub", "Mul": "mul", "FloorDiv": "floor_divide", "FloorMod": "remainder"},
    **{"Maximum": "maximum", "Minimum": "minimum"},
}
# These only move elements about.
_MOVING = (
    *("Pack", "Unpack", "ConcatV2", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Slice", "GatherV2", "Split"),
    *("SplitV", "ReverseV2", "Transpose", "Select", "SelectV2", "Pad", "Fill", "TensorScatterUpdate", "Tile"),
)
_ORDERS = {"Less": np.less, "LessEqual": np.less_equal, "Greater": np.greater, "GreaterEqual": np.greater_equal}


def grouped_inputs(op: tf.Operation, inputs: Sequence[Any]) -> dict[str, Any]:
    """Return the op's inputs by name. One that is a list of tensors becomes a list."""
    waiting = list(inputs)
    grouped = {}
    for argument in op.op_def.input_arg:
        if argument.number_attr or argument.type_list_attr:
            count = op.get_attr(argument.number_attr or argument.type_list_attr)
            count = count if isinstance(count, int) else len(count)
            grouped[argument.name], waiting = waiting[:count], waiting[count:]
        else:
            grouped[argument.name] = waiting.pop(0)
    return grouped


def run_eagerly(op: tf.Operation, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return what the op gives for other inputs."""
    function = getattr(tf.raw_ops, op.type)
    taken = inspect.signature(function).parameters
    attributes = {each.name: op.get_attr(each.name) for each in op.op_def.attr if each.name in taken}
    typed = [tf.constant(x.astype(own.dtype.as_numpy_dtype)) for x, own in zip(inputs, op.inputs, strict=True)]
    named = dict(zip(taken, grouped_inputs(op, typed).values(), strict=False))  # some have other names in Python
    return [np.asarray(result) for result in tf.nest.flatten(function(**named, **attributes))]


def static_results(op: tf.Operation, inputs: Sequence[Any]) -> list[np.ndarray] | None:
    """Return the op's results if they are known already, or None if it must become a node."""
    if not all(isinstance(x, np.ndarray) for x in inputs) or op.op_def.is_stateful or not op.outputs:
        return None
    dtype = op.outputs[0].dtype
    if dtype in (tf.variant, tf.resource, tf.string) or any(each.type == "func" for each in op.op_def.attr):
        return None
    has_sizes = any(x.dtype == object for x in inputs)
    if op.type in _GROWING and not _is_short(op, inputs):
        return None
    if not has_sizes:
        return run_eagerly(op, inputs)
    if op.type in _ORDERS or op.type in ("Equal", "NotEqual"):
        return _comparison(op.type, *inputs)
    return _size_results(op, inputs) if dtype.is_integer else None


def _is_short(op: tf.Operation, inputs: Sequence[np.ndarray]) -> bool:
    """Return whether the result of a growing op is a few whole numbers, as a shape or a list of axes is."""
    counts = {"Range": inputs, "Fill": inputs[:1]}.get(op.type, inputs[1:])
    if any(x.dtype == object for x in counts) or not op.outputs[0].dtype.is_integer:
        return False
    if op.type == "Range":
        return len(range(*(int(x) for x in inputs))) <= _LONGEST_SHAPE
    return math.prod(counts[0].ravel().tolist()) <= 2 * _LONGEST_SHAPE


def _comparison(op: str, first: np.ndarray, second: np.ndarray) -> list[np.ndarray] | None:
    """Compare a size with itself, or with a number below 1. Samples cannot settle any other comparison."""
    function = _ORDERS.get(op, np.equal if op == "Equal" else np.not_equal)
    results = []
    for left, right in np.broadcast(first, second):
        is_trivial = left is right or not (isinstance(left, Size) or isinstance(right, Size))
        outcomes = function(samples_of(left), samples_of(right))
        is_sign = any(not isinstance(each, Size) and each < 1 for each in (left, right))
        if not (is_trivial or (is_sign and (outcomes == outcomes[0]).all())):
            return None
        results.append(outcomes[0])
    return [np.reshape(results, np.broadcast(first, second).shape)]


def _size_results(op: tf.Operation, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    if op.type in ("Cast", "StopGradient"):
        return [inputs[0]]
    if op.type == "Neg":
        return [as_array(-inputs[0])]
    if op.type in _ARITHMETIC:
        return [as_array(np.frompyfunc(lambda *pair: combined(_ARITHMETIC[op.type], *pair), 2, 1)(*inputs))]
    if op.type in ("Prod", "Sum") and inputs[0].ndim == 1 and inputs[1].size == 1:
        total = product(inputs[0]) if op.type == "Prod" else sum(inputs[0].tolist())
        return [as_array([total] if op.get_attr("keep_dims") else total)]
    return _moved(op, inputs) if op.type in _MOVING else None


def _moved(op: tf.Operation, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """Run the op with a number that no shape has in the place of each size, and put the sizes back."""
    first_mark = -(2**30)
    sizes = list(dict.fromkeys(each for x in inputs for each in x.flat if isinstance(each, Size)))
    moving = {"ConcatV2": inputs[:-1], "Pack": inputs, "Split": inputs[1:], "Fill": inputs[1:]}.get(op.type, inputs[:1])
    if op.type in ("Select", "SelectV2", "TensorScatterUpdate"):
        moving = [inputs[0 if op.type == "TensorScatterUpdate" else 1], inputs[2]]
    if any(x.dtype == object and not any(x is each for each in moving) for x in inputs):
        return None
    mark = np.frompyfunc(lambda each: first_mark - sizes.index(each) if isinstance(each, Size) else each, 1, 1)
    unmark = np.frompyfunc(lambda each: sizes[first_mark - each] if each <= first_mark else each, 1, 1)
    marked = [np.asarray(mark(x)) if x.dtype == object else x for x in inputs]
    return [as_array(unmark(result)) for result in run_eagerly(op, marked)]


def as_array(lengths: Any) -> np.ndarray:
    """Return numbers and sizes as an array, which holds objects only if there is a size among them."""
    array = np.array(lengths, object)
    return array if any(isinstance(each, Size) for each in array.flat) else array.astype(np.int32)
