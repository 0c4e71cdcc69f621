"""What the builder of a model shares with the builders of its loops' steps."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import keras

from harness.graph.ir import Graph, Node, Ref
from harness.graph.layer_names import WHOLE, SourceLayer, layers_of_nodes
from harness.graph.nan_paths import nodes_before_nan_tests
from harness.results.port_report import GuardRow
from harness.workloads.signatures import INPUT_GUARD
from models_tf.compat import origin_of
from models_tf.convert.variables import Variables


class Problem(NamedTuple):
    """A node that has no Keras form. The reason is empty if its op is not in the table."""

    node: Node
    reason: str

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return f"{self.node.op}{reason} in {self.node.module or 'the model itself'}, at {self.node.source}"


@dataclass
class BuildState:
    """The graph, the options of its build, and the layers and problems so far."""

    graph: Graph
    variables: Variables
    tied: set[str]
    """The parameters that several layers use. They are passed to ops as tensors."""
    dropout: bool
    """Whether dropout is built, or left out."""
    batch_norm: type
    """The class of layer for a batch norm."""
    loop: type
    """The class of layer for a rolled loop."""
    problems: list[Problem] = field(default_factory=list)
    inner_guards: list[GuardRow] = field(default_factory=list)
    modules: dict[int, tuple[keras.Operation, str]] = field(default_factory=dict)
    """By its id: each Keras operation, with the name of the torch module that it was made for."""
    layers: dict[int, tuple[keras.Operation, SourceLayer]] = field(default_factory=dict)
    """The same, with the name that it has in a converted file. The guards' operations are here too."""

    def note_origin(self, result: keras.KerasTensor, node: Node) -> None:
        """Give this node the operations behind the result that no earlier node has."""
        for operation in self._new_operations(result):
            self.modules[id(operation)] = operation, node.module
            self.layers[id(operation)] = operation, self._layers_of_nodes.get(node.name, SourceLayer(WHOLE))

    def note_guard(self, condition: keras.KerasTensor) -> None:
        for operation in self._new_operations(condition):
            self.layers[id(operation)] = operation, SourceLayer(INPUT_GUARD)

    def _new_operations(self, result: keras.KerasTensor) -> Iterator[keras.Operation]:
        waiting = [result]
        while waiting:
            x = waiting.pop()
            origin = origin_of(x)
            is_new = id(origin.operation) not in self.layers
            if is_new:
                yield origin.operation
            if is_new or x is result:  # a layer may be called again
                waiting += origin.input_tensors

    @functools.cached_property
    def _layers_of_nodes(self) -> dict[str, SourceLayer]:
        return layers_of_nodes(self.graph)

    @functools.cached_property
    def nan_keepers(self) -> set[str]:
        return nodes_before_nan_tests(self.graph)

    @functools.cached_property
    def used_results(self) -> set[Ref]:
        """The results that a node reads, or that the model or a loop's step returns."""
        used = set(self.graph.outputs.values())
        for node in self.graph.walk():
            used.update(node.refs())
            if node.body:
                used.update(node.body.outputs.values())
        return used
