"""Graph loops for a step that cannot be recorded. They call the traced step itself, frame by frame."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from models_tf import compat
from models_tf.loops.traced_step import ASSIGNMENTS, TracedStep

_REPEATABLE = ("ReadVariableOp", "ResourceGather", "Assert", *ASSIGNMENTS)


def can_recompute(traced: TracedStep) -> bool:
    """Return whether the step gives the same results again, once its variables have their earlier values."""
    return all(op.type in _REPEATABLE or not op.op_def.is_stateful for op in traced.graph.get_operations())


def plain_loop(traced: TracedStep) -> list[tf.Tensor]:
    """Return the last states and the outputs, from a loop that TensorFlow differentiates by itself."""
    return _forward(traced, traced.states, traced.sequences, traced.flat_step, lambda states: [])[0]


def recomputing_loop(traced: TracedStep) -> list[tf.Tensor]:
    """Return the same with a backward loop of its own, which keeps only states, and so is linear under XLA too."""
    assignments = [op for op in traced.graph.get_operations() if op.type in ASSIGNMENTS]
    changed: list[Any] = list(
        {id(each): each for each in (traced.variable(op.inputs[0]) for op in assignments)}.values()
    )
    shared = [x for x in traced.function.captured_inputs if x.dtype.is_floating]
    state_count, argument_count = len(traced.states), len(traced.arguments)

    def step(arguments: Sequence[tf.Tensor], own_shared: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = iter(own_shared)
        captured = [next(given) if x.dtype.is_floating else x for x in traced.function.captured_inputs]
        return compat.call_with_captures(traced.function, arguments, captured)

    @tf.custom_gradient
    def loop(*tensors: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., Any]]:
        states, sequences, own_shared = (
            tensors[:state_count],
            tensors[state_count:argument_count],
            tensors[argument_count:],
        )
        results, kept = _forward(
            traced,
            list(states),
            sequences,
            lambda *arguments: step(arguments, own_shared),
            lambda states: [*states, *(variable.read_value() for variable in changed)],
        )

        def gradient(*d_results: Any, variables: Sequence[tf.Variable] = ()) -> Any:
            def body(time: tf.Tensor, d_states: list[Any], d_frames: list[Any], sums: list[Any]) -> tuple[Any, ...]:
                for variable, values in zip(changed, kept[state_count:], strict=True):
                    variable.assign(values[time])
                arguments = [x[time] for x in (*kept[:state_count], *sequences)]
                local = [tf.identity(x) for x in own_shared]
                d_outputs = [d[time] for d in _of_floats(d_results[state_count:], results[state_count:])]
                sources = [*_of_floats(arguments, arguments), *local, *variables]
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    found = step(arguments, local)
                given = tape.gradient(_of_floats(found, found), sources, [*d_states, *d_outputs], "zero")
                dense = (tf.ensure_shape(tf.convert_to_tensor(d), x.shape) for d, x in zip(given, sources, strict=True))
                d_states = [next(dense) for _ in d_states]
                d_frames = [array.write(time, next(dense)) for array in d_frames]
                return time - 1, d_states, d_frames, [total + next(dense) for total in sums]

            latest = [variable.read_value() for variable in changed]
            start = (
                traced.length - 1,
                [
                    tf.ensure_shape(d, x.shape)
                    for d, x in zip(_of_floats(d_results, states), _of_floats(states, states), strict=True)
                ],
                [
                    tf.TensorArray(x.dtype, traced.length, element_shape=x.shape[1:])
                    for x in _of_floats(sequences, sequences)
                ],
                [tf.zeros_like(x) for x in (*own_shared, *variables)],
            )
            _, d_states, d_frames, sums = tf.while_loop(lambda time, *_: time >= 0, body, start)
            for variable, value in zip(changed, latest, strict=True):
                variable.assign(value)
            found = iter([*d_states, *(array.stack() for array in d_frames), *sums])
            d_tensors = [next(found) if x.dtype.is_floating else None for x in tensors]
            return (d_tensors, list(found)) if variables else d_tensors

        return results, gradient

    return list(loop(*traced.states, *traced.sequences, *shared))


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
