"""The pass that computes equal nodes only once: common subexpression elimination."""

import re

from harness.graph.editing import replace_nodes
from harness.graph.ir import SOURCES, Graph, Node, Ref

_RANDOM = re.compile("dropout|^attention$|^rand|^normal$|^uniform$|^exponential$|bernoulli|nomial|poisson|rrelu")


def merge_duplicates(graph: Graph) -> None:
    """Remove each node that has the op, arguments and output types of an earlier one.

    This also moves out of a loop whatever is the same in every step.
    """
    first_nodes: dict[str, Node] = {}

    def earlier_outputs(node: Node) -> list[Ref] | None:
        if node.op in SOURCES or node.body or _may_be_random(node):
            return None
        first = first_nodes.setdefault(repr((node.op, node.args, node.outputs)), node)
        if first is node:
            return None
        return [Ref(first.name, index) for index in range(len(node.outputs))]

    replace_nodes(graph, earlier_outputs)


def _may_be_random(node: Node) -> bool:
    """Return whether the node may draw random numbers, as dropout does in training. Each call needs its own."""
    return bool(_RANDOM.search(node.op) or node.args.get("dropout_p") or node.args.get("dropout"))
