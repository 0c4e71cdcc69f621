"""The pass that removes what no output depends on: dead code elimination."""

from harness.graph.ir import Graph


def prune(graph: Graph) -> None:
    """Remove the dead nodes and their tensors, in the bodies of loops too. Inputs stay, even if nothing reads them."""
    for node in graph.nodes:
        if node.body:
            prune(node.body)
    live = graph.live()
    graph.nodes = [node for node in graph.nodes if node.name in live]
    graph.tensors = {name: value for name, value in graph.tensors.items() if name in live}
