"""Finding the nodes through which a NaN must pass unchanged, because the model later looks for it."""

from harness.graph.ir import Graph, Node

_TESTS = ("isnan", "isinf", "isfinite", "nan_to_num")


def nodes_before_nan_tests(graph: Graph) -> set[str]:
    """Return the names of the nodes that `isnan` and the like depend on. A loop counts as a whole."""
    names: set[str] = set()
    for node in reversed(graph.nodes):
        inner = list(node.body.walk()) if node.body else []
        if node.name in names or any(map(_tests_for_nan, (node, *inner))):
            names.update(ref.node for ref in node.refs())
            names.update(each.name for each in inner)
    return names


def _tests_for_nan(node: Node) -> bool:
    return node.op in _TESTS or (node.op in ("eq", "ne") and node.args["x"] == node.args["other"])
