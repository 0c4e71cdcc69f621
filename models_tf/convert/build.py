"""Builds a whole Keras model from a neutral graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

import models_tf.convert.ops  # noqa: F401  (fills the table)
from harness.errors import InputError
from harness.graph.ir import Graph
from harness.model.keras_forms import HOW_TO_REGISTER, MODULE_OP
from models_tf.convert.build_state import BuildState, Problem
from models_tf.convert.functional import functional
from models_tf.convert.guards import guarded, is_refused
from models_tf.convert.loop_layer import Loop
from models_tf.convert.node_builder import Builder
from models_tf.convert.tensor import Tensor
from models_tf.convert.variables import Binding, TiedParameter, Variables


@dataclass(frozen=True)
class Built:
    """A Keras model, and where its weights came from."""

    model: keras.Model
    bindings: dict[str, Binding]
    builder: Builder

    def tapped(self) -> tuple[keras.Model, list[str]]:
        """Return a model whose outputs are the float outputs of the torch modules, and the names of those modules.

        Only modules without children count, only their first calls, and only outside loops.
        """
        named = {node.module for node in self.builder.state.graph.nodes if node.module}
        modules = {name for name in named if not any(other.startswith(f"{name}.") for other in named)}
        found: dict[str, Any] = {}
        current = None
        for node in self.builder.state.graph.nodes:
            value = self.builder.values.get(node.ref)
            if not isinstance(value, Tensor):
                continue
            is_first_call = node.module == current or node.module not in found
            if node.module in modules and is_first_call and "float" in node.outputs[0].dtype:
                found[node.module] = value.to_keras()
                current = node.module
            else:
                current = None
        outputs = list(found.values()) if found else self.model.outputs
        return functional(self.builder.inputs, outputs), list(found)


def build(
    graph: Graph,
    name: str = "model",
    dropout: bool = True,
    batch_norm: type = layers.BatchNormalization,
    loop: type = Loop,
) -> Built:
    """Return the graph as a functional model with its weights, or raise an InputError that lists every problem.

    That a parameter is tied shows only when a second layer asks for it, and the build then starts again.
    """
    tied: set[str] = set()
    while True:
        variables = Variables(graph.tensors, [node.name for node in graph.inputs] + list(graph.outputs))
        try:
            return _build(BuildState(graph, variables, tied, dropout, batch_norm, loop), name)
        except TiedParameter as conflict:
            if conflict.parameter in tied:
                raise InputError(
                    f"{conflict.parameter[1:]} is shared between layers that cannot share it in Keras."
                ) from None
            tied.add(conflict.parameter)


def _build(state: BuildState, name: str) -> Built:
    graph = state.graph
    builder = Builder(state)
    for node in graph.inputs:
        builder.values[node.ref] = builder.add_input(node.outputs[0], node.name, node.outputs[0].dtype)
    builder.convert([node for node in graph.nodes if node.op != "input"])
    if state.problems:
        raise _unsupported(state.problems, graph.is_from_keras)
    specs = graph.specs()
    outputs = []
    for title, ref in graph.outputs.items():
        if ref not in builder.values:
            raise InputError(f"The output {title} has no Keras form. Leave it out.")
        outputs.append(builder.tensor_of(ref).to_keras())
    inputs = {node.name: builder.values[node.ref] for node in graph.inputs}
    on_inputs = [is_refused(guard, inputs) for guard in graph.guards]
    for condition in on_inputs:
        state.note_guard(condition)
    outputs = guarded(outputs, [*builder.refusals, *on_inputs])
    dtypes = [specs[ref].dtype for ref in graph.outputs.values()]
    outputs = [x if x.dtype == dtype else ops.cast(x, dtype) for x, dtype in zip(outputs, dtypes, strict=True)]
    model = functional(builder.inputs, outputs, state.variables.name(name), list(graph.outputs))
    used = set(map(id, model.weights))
    bindings = {key: binding for key, binding in state.variables.bindings.items() if id(binding.slot.variable) in used}
    return Built(model, bindings, builder)


def _unsupported(problems: Sequence[Problem], is_from_keras: bool) -> InputError:
    lines = dict.fromkeys(f"  {problem}" for problem in problems)
    if is_from_keras:
        heading = f"{len(lines)} op(s) of the model have no form that TFLite and ONNX take, so nothing was written:"
        return InputError("\n".join([heading, *lines, "Write these with other ops, or pass --to torch."]))
    heading = f"{len(lines)} op(s) of the model have no Keras form, so nothing was written:"
    node = problems[0].node
    advice = HOW_TO_REGISTER.format(op=node.op, arguments=", ".join(node.args))
    if node.op.startswith(MODULE_OP):
        advice = "Mend your form of that module. The port's workers.log has the whole error."
    return InputError("\n".join([heading, *lines, advice]))
