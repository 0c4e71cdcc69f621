"""Loops over time in a form that TFLite runs with builtin ops, and runs fast."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from models_tf.compat import dynamic_update_slice

# An iteration of a TFLite loop costs more than a small step does. Where the length is fixed, a loop is unrolled if that
# takes few ops, and else takes several frames in each iteration.
_MOST_UNROLLED_OPS = 2000
_MOST_FRAMES_IN_AN_ITERATION = 25
_MOST_STORED_ZEROS = 4096

TensorList = list[tf.Tensor]
Step = Callable[[TensorList, TensorList], tuple[TensorList, TensorList]]
"""Takes a frame of each sequence and the carried values, and returns the next carried values and its results."""


def scan_or_unroll(
    step: Step, sequences: TensorList, first: TensorList, step_ops: int
) -> tuple[TensorList, TensorList]:
    """Return what `scan` does, without a loop if the length is fixed and short for a step of this many ops."""
    length = sequences[0].shape[0]
    if length and 0 < length * step_ops <= _MOST_UNROLLED_OPS:
        return _unroll(step, sequences, first)
    return scan(step, sequences, first)


def scan(step: Step, sequences: TensorList, first: TensorList) -> tuple[TensorList, TensorList]:
    """Run `step` along the first axis in a graph loop. Return the last carried values, and each result stacked."""
    length = tf.shape(sequences[0])[0]
    stride = _frames_in_an_iteration(sequences[0].shape[0])

    def body(time: tf.Tensor, carried: TensorList, stacks: TensorList) -> tuple[Any, ...]:
        if stride == 1:
            after, results = step([tf.gather(each, time) for each in sequences], carried)
            results = [result[None] for result in results]
        else:
            after, results = _unroll(step, [tf.gather(each, time + tf.range(stride)) for each in sequences], carried)
        written = [_write_rows(stack, rows, time) for stack, rows in zip(stacks, results, strict=True)]
        for new, old in zip([*after, *written], [*carried, *stacks], strict=True):
            new.set_shape(old.shape)
        return time + stride, after, written

    # Results go into tensors that are made beforehand, since a TensorArray takes quadratic time in TFLite.
    _, examples = step([each[0] for each in sequences], first)  # only for their shapes
    empty = [_room_for(example, sequences[0].shape[0] or length) for example in examples]
    _, last, stacks = tf.while_loop(lambda time, *_: time < length, body, (0, first, empty))
    return last, stacks


def _room_for(row: tf.Tensor, count: Any) -> tf.Tensor:
    """Return a tensor for this many rows. The converter would store large zeros of a fixed shape in the file."""
    shape = [count, *keras.ops.shape(row)]
    if all(isinstance(size, int) for size in shape) and math.prod(shape) > _MOST_STORED_ZEROS:
        return tf.tile(row[None], [count] + [1] * row.shape.rank)
    return tf.zeros(shape, row.dtype)


def _frames_in_an_iteration(length: int | None) -> int:
    """Return the most frames that divide a fixed length into two or more iterations, or 1 for a free length."""
    if not length:
        return 1
    sizes = range(1, min(_MOST_FRAMES_IN_AN_ITERATION, length // 2) + 1)
    return max((size for size in sizes if length % size == 0), default=1)


def _write_rows(stack: tf.Tensor, rows: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
    start = [time] + [0] * (stack.shape.rank - 1)
    return dynamic_update_slice(stack, rows, tf.stack(start))


def _unroll(step: Step, sequences: TensorList, carried: TensorList) -> tuple[TensorList, TensorList]:
    steps = []
    for frames in zip(*map(_frames, sequences), strict=True):
        carried, results = step(list(frames), carried)
        steps.append(results)
    return carried, [tf.stack(results) for results in zip(*steps, strict=True)]


def _frames(sequence: tf.Tensor) -> TensorList:
    if sequence.dtype == tf.int64:  # TFLite cannot unstack these
        return [tf.gather(sequence, time) for time in range(sequence.shape[0])]
    return list(tf.unstack(sequence))
