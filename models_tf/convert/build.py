"""A whole Keras model from a neutral graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

import models_tf.convert.ops  # noqa: F401  (fills the table)
from harness.errors import InputError
from harness.graph.ir import Graph, Node
from models_tf.convert.functional import functional
from models_tf.convert.node_builder import Builder, Shared
from models_tf.convert.tensor import Tensor
from models_tf.convert.variables import Binding, Tied, Variables


@dataclass(frozen=True)
class Built:
    model: keras.Model
    bindings: dict[str, Binding]
    builder: Builder

    def tapped(self, modules: Sequence[str]) -> tuple[keras.Model, list[str]]:
        """A model whose outputs are those of these torch modules, at their first call and outside loops."""
        found: dict[str, Any] = {}
        previous = None
        for node in self.builder.shared.graph.nodes:
            value = self.builder.values.get(node.ref)
            if (
                node.module in modules
                and isinstance(value, Tensor)
                and (node.module == previous or node.module not in found)
            ):
                found[node.module], previous = value.laid(), node.module
            elif isinstance(value, Tensor):
                previous = None
        return functional(self.builder.inputs, list(found.values()) or self.model.outputs), list(found)


def build(
    graph: Graph, name: str = "model", dropout: bool = True, batch_norm: type = layers.BatchNormalization
) -> Built:
    tied: set[str] = set()
    while True:
        variables = Variables(graph.tensors, [node.name for node in graph.inputs] + list(graph.outputs))
        try:
            return _build(Shared(graph, variables, tied, dropout, batch_norm), name)
        except Tied as conflict:
            if conflict.args[0] in tied:
                raise InputError(
                    f"{conflict.args[0][1:]} is shared between layers that cannot share it in Keras."
                ) from None
            tied.add(conflict.args[0])


def _build(shared: Shared, name: str) -> Built:
    graph, builder = shared.graph, Builder(shared)
    for node in graph.inputs:
        builder.values[node.ref] = builder.add_input(node.outputs[0], node.name, node.outputs[0].dtype)
    builder.convert([node for node in graph.nodes if node.op != "input"])
    if shared.problems:
        raise _unsupported(shared.problems)
    outputs, specs = [], graph.specs()
    for title, ref in graph.outputs.items():
        if ref not in builder.values:
            raise InputError(f"The output {title} has no Keras form. Leave it out.")
        x = builder.tensor_of(ref).laid()
        outputs.append(x if x.dtype == specs[ref].dtype else ops.cast(x, specs[ref].dtype))
    model = functional(builder.inputs, outputs, shared.variables.name(name), list(graph.outputs))
    used = set(map(id, model.weights))
    bindings = {key: binding for key, binding in shared.variables.bindings.items() if id(binding.slot.variable) in used}
    return Built(model, bindings, builder)


def _unsupported(problems: Sequence[tuple[Node, str]]) -> InputError:
    lines = dict.fromkeys(
        f"  {node.op}{f' ({reason})' if reason else ''} in {node.module or 'the model itself'}, at {node.source}"
        for node, reason in problems
    )
    return InputError(
        "\n".join([f"{len(lines)} op(s) of the model have no Keras form, so nothing was written:", *lines])
        + "\nWrite these with other ops, or move them out of the model."
    )
