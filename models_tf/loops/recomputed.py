"""Graph loops for a step that cannot be recorded. They call the traced step itself, frame by frame."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from models_tf import compat
from models_tf.loops.traced_step import ASSIGNMENTS, TracedStep

_REPEATABLE = ("ReadVariableOp", "ResourceGather", "Assert", *ASSIGNMENTS)


def can_recompute(traced: TracedStep) -> bool:
    """Return whether the step gives the same results again, once its variables have their earlier values."""
    ops = traced.graph.get_operations()
    has_its_variables = all(traced.variable(op.inputs[0]) is not None for op in ops if op.type in ASSIGNMENTS)
    return has_its_variables and all(op.type in _REPEATABLE or not op.op_def.is_stateful for op in ops)


def plain_loop(traced: TracedStep) -> list[tf.Tensor]:
    """Return the last states and the outputs, from a loop that TensorFlow differentiates by itself."""
    return _forward(traced, traced.states, traced.sequences, traced.flat_step, lambda states: [])[0]


def recomputing_loop(traced: TracedStep) -> list[tf.Tensor]:
    """Return the same with a backward loop of its own, which keeps only states, and so is linear under XLA too."""

    @tf.custom_gradient
    def differentiable(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        loop = _RecomputingLoop(traced, tensors)

        def gradient(*d_results: Any, variables: Sequence[tf.Variable] = ()) -> Any:
            found = iter(loop.gradients(d_results, variables))
            d_tensors = [next(found) if x.dtype.is_floating else None for x in tensors]
            return (d_tensors, list(found)) if variables else d_tensors

        return loop.results, gradient

    shared = [x for x in traced.function.captured_inputs if x.dtype.is_floating]
    return list(differentiable(*traced.states, *traced.sequences, *shared))


class _RecomputingLoop:
    """The forward loop, which has run, and what its backward loop needs."""

    def __init__(self, traced: TracedStep, tensors: Sequence[tf.Tensor]) -> None:
        """`tensors` are the first states, the sequences, and the floats that the step reads from outside."""
        self.traced = traced
        self.states = list(tensors[: len(traced.states)])
        self.sequences = list(tensors[len(traced.states) : len(traced.arguments)])
        self.shared = list(tensors[len(traced.arguments) :])
        assigned = [traced.variable(op.inputs[0]) for op in traced.graph.get_operations() if op.type in ASSIGNMENTS]
        self.changed: list[Any] = list({id(variable): variable for variable in assigned}.values())
        """The variables that the step writes, such as a seed. Their values are kept for each frame, like the states."""
        self.results, self.kept = _forward(
            traced,
            self.states,
            self.sequences,
            lambda *arguments: self._step(arguments, self.shared),
            lambda states: [*states, *(variable.read_value() for variable in self.changed)],
        )

    def _step(self, arguments: Sequence[tf.Tensor], shared: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = iter(shared)
        captured = [next(given) if x.dtype.is_floating else x for x in self.traced.function.captured_inputs]
        return compat.call_with_captures(self.traced.function, arguments, captured)

    def gradients(self, d_results: Sequence[Any], variables: Sequence[tf.Variable]) -> list[tf.Tensor]:
        """Return the gradients of the floats among the tensors, and then those of the variables."""
        count, length = len(self.states), self.traced.length
        d_outputs = _of_floats(d_results[count:], self.results[count:])

        def body(time: tf.Tensor, d_states: list[Any], d_frames: list[Any], sums: list[Any]) -> tuple[Any, ...]:
            found = iter(self._step_back(time, [*d_states, *(d[time] for d in d_outputs)], variables))
            d_states = [next(found) for _ in d_states]
            d_frames = [array.write(time, next(found)) for array in d_frames]
            return time - 1, d_states, d_frames, [total + next(found) for total in sums]

        latest = [variable.read_value() for variable in self.changed]
        pairs = zip(_of_floats(d_results, self.states), _of_floats(self.states, self.states), strict=True)
        sequences = _of_floats(self.sequences, self.sequences)
        start = (
            length - 1,
            [tf.ensure_shape(d, state.shape) for d, state in pairs],
            [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]) for x in sequences],
            [tf.zeros_like(x) for x in (*self.shared, *variables)],
        )
        _, d_states, d_frames, sums = tf.while_loop(lambda time, *_: time >= 0, body, start)
        for variable, value in zip(self.changed, latest, strict=True):
            variable.assign(value)
        return [*d_states, *(array.stack() for array in d_frames), *sums]

    def _step_back(self, time: tf.Tensor, d_results: list[tf.Tensor], variables: Sequence[Any]) -> list[tf.Tensor]:
        """Take one frame's step again, and return the gradients of all floats that it reads."""
        for variable, values in zip(self.changed, self.kept[len(self.states) :], strict=True):
            variable.assign(values[time])
        arguments = [x[time] for x in (*self.kept[: len(self.states)], *self.sequences)]
        shared = [tf.identity(x) for x in self.shared]
        sources = [*_of_floats(arguments, arguments), *shared, *variables]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = self._step(arguments, shared)
        found = tape.gradient(_of_floats(results, results), sources, d_results, "zero")
        return [tf.ensure_shape(tf.convert_to_tensor(d), x.shape) for d, x in zip(found, sources, strict=True)]


def _of_floats(items: Sequence[Any], tensors: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Return the items that stand where the tensors are floats."""
    return [tf.convert_to_tensor(item) for item, x in zip(items, tensors, strict=False) if x.dtype.is_floating]


def _forward(
    traced: TracedStep,
    states: list[tf.Tensor],
    sequences: Sequence[tf.Tensor],
    step: Callable[..., list[tf.Tensor]],
    to_keep: Callable[[list[tf.Tensor]], list[tf.Tensor]],
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """Return the last states with the outputs, and what `to_keep` has returned before each frame."""
    length = traced.length
    frames = [tf.TensorArray(x.dtype, length).unstack(x) for x in sequences]

    def body(time: tf.Tensor, states: list[tf.Tensor], arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        kept = to_keep(states)
        results = step(*states, *(each.read(time) for each in frames))
        next_states = [tf.ensure_shape(new, old.shape) for new, old in zip(results, states, strict=False)]
        written = zip(arrays, [*results[len(states) :], *kept], strict=True)
        return time + 1, next_states, [array.write(time, x) for array, x in written]

    outputs = traced.graph.outputs[len(states) :]
    empty = [tf.TensorArray(x.dtype, length, element_shape=x.shape) for x in (*outputs, *to_keep(states))]
    _, last, arrays = tf.while_loop(lambda time, *_: time < length, body, (0, states, empty), maximum_iterations=length)
    stacked = [array.stack() for array in arrays]
    return [*last, *stacked[: len(outputs)]], stacked[len(outputs) :]
