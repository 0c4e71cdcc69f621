"""`scan`: a recurrent loop in TensorFlow whose training step is linear in the length, under XLA too."""

import contextlib
import contextvars
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from harness.loops.arguments import changed_state, check_axis, check_lengths, ordered_like, step_result
from harness.loops.step import NotCovered
from models_tf.loops.chunked import ChunkedLoop
from models_tf.loops.recomputed import can_recompute, plain_loop, recomputing_loop
from models_tf.loops.step_reader import StepReader
from models_tf.loops.traced_step import FlatStep, TracedStep

_IS_PLAIN = contextvars.ContextVar("is_plain", default=False)


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, inputs: Any, *, axis: int = 0) -> tuple[Any, Any]:
    """Run `state, output = step(state, frame)` for each frame, and return the last state and the stacked outputs.

    Gradients reach the first state, the inputs, and every variable and tensor that the step reads. Inside a
    `tf.function` the step is traced once and the length may be free; it is fastest with `jit_compile=True`. Outside
    one, this is a plain Python loop.

    Args:
        step: A function of the state and one frame, written with Keras's layers and TensorFlow's ops.
        state: The first state: a tensor, or tuples, lists and dicts of tensors.
        inputs: The sequences, nested like that too. All have the same length along `axis`.
        axis: Where time is, in the inputs and the outputs.
    """
    first, sequences = _tensors(state), _tensors(inputs)
    check_axis(axis, [x.shape.rank for x in sequences])
    sequences = [tf.experimental.numpy.moveaxis(x, axis, 0) for x in sequences]
    check_lengths(axis, [x.shape[0] for x in sequences])
    output_nests: list[Any] = []

    def flat_step(states: list[tf.Tensor], frames: list[tf.Tensor]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        new_state, output = step_result(step(_nested(state, states), _nested(inputs, frames)))
        next_states = _tensors(ordered_like(state, new_state))
        pairs = zip(next_states, states, strict=False)
        if len(next_states) != len(states) or not all(new.shape.is_compatible_with(old.shape) for new, old in pairs):
            raise changed_state([x.shape for x in states], [x.shape for x in next_states])
        output_nests[:] = [output]
        return [tf.cast(new, old.dtype) for new, old in zip(next_states, states, strict=True)], _tensors(output)

    last, outputs = run_loop(flat_step, first, sequences, _warn)
    return _nested(state, last), _nested(output_nests[0], [tf.experimental.numpy.moveaxis(x, 0, axis) for x in outputs])


def _warn(note: str) -> None:
    warnings.warn(note, stacklevel=1)


def _tensors(nest: Any) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(nest) if leaf is not None]


def _nested(model: Any, tensors: list[tf.Tensor]) -> Any:
    given = iter(tensors)
    return tf.nest.map_structure(lambda leaf: None if leaf is None else next(given), model)


@contextlib.contextmanager
def plain_loops() -> Iterator[None]:
    """Inside the block, a `scan` is a stock `tf.while_loop`, which a capture or a converter can read."""
    token = _IS_PLAIN.set(True)
    try:
        yield
    finally:
        _IS_PLAIN.reset(token)


@tf.autograph.experimental.do_not_convert
def run_loop(
    step: FlatStep, states: list[tf.Tensor], sequences: list[tf.Tensor], note: Callable[[str], None]
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Return the last states and the outputs, with time first. `note` is told if the step could not be recorded."""
    if tf.executing_eagerly():
        outputs = []
        for frames in zip(*map(tf.unstack, sequences), strict=True):
            states, output = step(states, list(frames))
            outputs.append(output)
        return states, [tf.stack(each) for each in zip(*outputs, strict=True)]
    traced = TracedStep(step, states, sequences)
    results = plain_loop(traced) if _IS_PLAIN.get() else _graph_loop(traced, note)
    return results[: len(states)], results[len(states) :]


def _graph_loop(traced: TracedStep, note: Callable[[str], None]) -> list[tf.Tensor]:
    try:
        reader = StepReader(traced)
        recording = reader.record()
        dtype = tf.float64 if any(x.dtype == tf.float64 for x in traced.graph.outputs) else tf.float32
        results = ChunkedLoop(recording, traced.length, reader.real_batch(), dtype, reader.product_dtype)(traced.states)
    except NotCovered as problem:
        if can_recompute(traced):
            note(str(problem.explained("A loop goes frame by frame, with nothing computed for several at once")))
            return recomputing_loop(traced)
        note(str(problem.explained("A loop runs as a stock tf.while_loop, which is quadratic under XLA")))
        return plain_loop(traced)
    return [tf.cast(x, given.dtype) for x, given in zip(results, traced.graph.outputs, strict=True)]
