"""The pass that removes each `select` and `slice` that no output depends on."""

from harness.graph.editing import remove_with_dependents
from harness.graph.ir import Graph


def drop_unread_slices(graph: Graph) -> None:
    """Remove the dead selects and slices, such as those that `out[:, t] = frame` leaves, and what reads them.

    Other dead nodes stay until loops are rolled: without them, the last step would differ from the rest.
    """
    live = graph.live()
    unread = [node.name for node in graph.nodes if node.op in ("select", "slice") and node.name not in live]
    remove_with_dependents(graph, unread)
