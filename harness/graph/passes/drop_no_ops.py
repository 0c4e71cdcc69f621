"""The pass that removes nodes whose output is their operand, unchanged."""

from harness.graph.editing import replace_nodes
from harness.graph.ir import Graph, Node, Ref

_COPIES = ("clone", "contiguous", "alias", "lift_fresh_copy", "resolve_conj", "resolve_neg", "positive")
# By op: the argument that it passes on unchanged if its output has that argument's shape and type.
_PASSED_ON = {
    **dict.fromkeys((*_COPIES, "cast", "slice", "expand", "view", "reshape"), "x"),
    **dict.fromkeys(("copy", "slice_scatter"), "src"),
}


def drop_no_ops(graph: Graph) -> None:
    """Remove copies, and the casts, slices, reshapes and joins that keep both shape and type."""
    specs = graph.specs()

    def unchanged_operand(node: Node) -> list[Ref] | None:
        if node.op == "cat" and len(node.args["tensors"]) == 1:
            operand = node.args["tensors"][0]
        elif node.op in _PASSED_ON:
            operand = node.args.get(_PASSED_ON[node.op])
        else:
            return None
        if isinstance(operand, Ref) and [specs[operand]] == node.outputs:
            return [operand]
        return None

    replace_nodes(graph, unchanged_operand)
