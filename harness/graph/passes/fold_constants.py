"""The pass that computes what does not depend on the inputs: constants, and views of parameters."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from harness.graph.ir import Graph, Node

RESHAPES = ("view", "reshape", "_unsafe_view", "unsqueeze", "squeeze", "flatten", "unflatten")
_VIEWS = (*RESHAPES, "t", "transpose", "permute", "numpy_T", "mT", "movedim", "select", "slice", "narrow", "flip")


class Evaluator(Protocol):
    """Computes single nodes. The framework that captured the graph provides it, since the ops are its own."""

    def can_evaluate(self, node: Node) -> bool:
        """Return whether the op is known, and draws no random numbers."""

    def evaluate(self, node: Node, value_of: Callable[[str], np.ndarray]) -> np.ndarray:
        """Return the node's only output. `value_of` takes the name of a node that it reads."""


def fold_constants(graph: Graph, evaluator: Evaluator) -> None:
    """Make a constant of each node that reads only constants, and work out the views of parameters.

    Such a view keeps its op. Its entry in `graph.tensors` says where in the parameter each element lies, so that a
    layer can own that weight.
    """
    constants = constant_names(graph, evaluator)
    parameters = {node.name for node in graph.nodes if node.op == "parameter"}

    def element_numbers(name: str) -> np.ndarray:
        stored = graph.tensors[name]
        if name in parameters:
            return np.arange(stored.size, dtype=np.int32).reshape(stored.shape)
        return stored

    def is_view_of_stored(node: Node) -> bool:
        if node.op not in _VIEWS or not _is_foldable(node, evaluator):
            return False
        return all(ref.node in graph.tensors for ref in node.refs())

    for node in graph.nodes:
        if node.name in constants and node.op != "constant":
            value = evaluator.evaluate(node, graph.tensors.__getitem__)
            graph.tensors[node.name] = value.astype(node.outputs[0].dtype)
            node.op = "constant"
            node.args = {}
        elif is_view_of_stored(node):
            graph.tensors[node.name] = evaluator.evaluate(node, element_numbers)


def constant_names(graph: Graph, evaluator: Evaluator) -> set[str]:
    """Return the names of the constants, and of the nodes that folding would make constants."""
    names: set[str] = set()
    for node in graph.nodes:
        if node.op == "constant" or (_is_foldable(node, evaluator) and all(ref.node in names for ref in node.refs())):
            names.add(node.name)
    return names


def _is_foldable(node: Node, evaluator: Evaluator) -> bool:
    has_one_fixed_shape = len(node.outputs) == 1 and all(isinstance(size, int) for size in node.outputs[0].shape)
    differs_in_training = "dropout" in node.op or node.op == "batch_norm"
    if not has_one_fixed_shape or differs_in_training or node.op in ("sym_size", "input"):
        return False
    return evaluator.can_evaluate(node)
