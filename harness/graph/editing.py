"""Edits to a graph that several passes need."""

from collections.abc import Callable, Iterable

from harness.graph.ir import Graph, Node, Ref


def define_at_first_use(graph: Graph, make: Callable[[Ref], Node | None]) -> None:
    """Replace references with new nodes, each placed just before the first node that reads it.

    `make` returns the node for a reference, or None to leave that reference as it is.
    """
    replacements: dict[Ref, Ref] = {}
    nodes: list[Node] = []

    def replacement(ref: Ref) -> Ref:
        if ref not in replacements:
            replacements[ref] = ref
            if node := make(ref):
                node.redirect(replacement)
                nodes.append(node)
                replacements[ref] = node.ref
        return replacements[ref]

    for node in graph.nodes:
        node.redirect(replacement)
        nodes.append(node)
    graph.outputs = {name: replacement(ref) for name, ref in graph.outputs.items()}
    graph.nodes = nodes


def replace_nodes(graph: Graph, find_equal: Callable[[Node], list[Ref] | None]) -> None:
    """Remove the nodes whose outputs exist already, and let their readers read those instead.

    `find_equal` sees the nodes in order. It returns an earlier reference for each output, or None to keep the node.
    """
    replacements: dict[Ref, Ref] = {}

    def replacement(ref: Ref) -> Ref:
        return replacements.get(ref, ref)

    kept = []
    for node in graph.nodes:
        node.redirect(replacement)
        equal = find_equal(node)
        if equal is None:
            kept.append(node)
        else:
            replacements.update({Ref(node.name, index): ref for index, ref in enumerate(equal)})
    graph.nodes = kept
    graph.outputs = {name: replacement(ref) for name, ref in graph.outputs.items()}


def with_dependents(graph: Graph, names: Iterable[str]) -> set[str]:
    """Return these names, and those of all nodes that depend on the nodes so named."""
    found = set(names)
    for node in graph.nodes:
        if any(ref.node in found for ref in node.refs()):
            found.add(node.name)
    return found


def remove_with_dependents(graph: Graph, names: Iterable[str]) -> None:
    removed = with_dependents(graph, names)
    graph.nodes = [node for node in graph.nodes if node.name not in removed]
