"""`TracedStep`: the step of a `scan` as a graph of its own, and what that graph takes from outside."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

FlatStep = Callable[[list[tf.Tensor], list[tf.Tensor]], tuple[list[tf.Tensor], list[tf.Tensor]]]
"""Takes the states and the frames, and returns the next states and the outputs."""
ASSIGNMENTS = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")


class TracedStep:
    """The graph's arguments are the states and then the frames. Its results are the next states and the outputs."""

    def __init__(self, step: FlatStep, states: Sequence[tf.Tensor], sequences: Sequence[tf.Tensor]) -> None:
        self.states = list(states)
        self.sequences = list(sequences)

        def flat_step(*tensors: tf.Tensor) -> list[tf.Tensor]:
            next_states, outputs = step(list(tensors[: len(states)]), list(tensors[len(states) :]))
            return [*next_states, *outputs]

        specs = [tf.TensorSpec(x.shape, x.dtype) for x in states]
        specs += [tf.TensorSpec(x.shape[1:], x.dtype) for x in sequences]
        self.flat_step = flat_step
        self.function = tf.function(flat_step).get_concrete_function(*specs)
        self.graph = self.function.graph
        self.arguments = self.graph.inputs[: len(specs)]
        self.captured = {inner.ref(): outer for outer, inner in self.graph.captures}
        """By placeholder: the tensor from outside that it stands for."""

    @property
    def length(self) -> Any:
        """The number of frames: a number, or else a tensor."""
        return self.sequences[0].shape[0] or tf.shape(self.sequences[0])[0]

    def variable(self, handle: tf.Tensor) -> tf.Variable | None:
        """Return the variable behind one of the graph's handles."""
        outer = self.captured.get(handle.ref())
        return next((variable for variable in self.function.variables if variable.handle is outer), None)


def replayed(op: tf.Operation, inputs: Sequence[Any]) -> list[tf.Tensor]:
    """Run an op of another graph on these inputs, and return its results."""
    function = getattr(tf.raw_ops, op.type)
    names = list(inspect.signature(function).parameters)
    arguments = {name: op.get_attr(name) for name in names if name in op.node_def.attr}
    given = list(inputs)
    for name, argument in zip(names, op.op_def.input_arg, strict=False):
        if argument.number_attr:
            count = op.get_attr(argument.number_attr)
            arguments[name], given = given[:count], given[count:]
        else:
            arguments[name] = given.pop(0)
    results: list[tf.Tensor] = tf.nest.flatten(function(**arguments))
    return results
