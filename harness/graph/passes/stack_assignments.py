"""The pass that turns `out[:, t] = frame`, for every t, into one `stack` of the frames."""

from collections import Counter

from harness.graph.editing import remove_with_dependents
from harness.graph.ir import Graph, Node, Ref

_ASSIGNMENT = "select_scatter"


def stack_assignments(graph: Graph) -> None:
    """Replace each chain of assignments that fills a whole axis, if nothing reads the tensor before it is full."""
    live = graph.live()
    by_name = {node.name: node for node in graph.nodes}
    live_part = Graph([node for node in graph.nodes if node.name in live], graph.outputs)
    uses = Counter(ref.node for ref in live_part.refs())

    def chain_ending_at(last: Node) -> list[Node]:
        chain = [last]
        while last.name in live:
            earlier = by_name[chain[-1].args["x"].node]
            if earlier.op != _ASSIGNMENT or uses[earlier.name] != 1:
                break
            chain.append(earlier)
        return chain

    replaced: set[str] = set()
    for last in reversed(graph.nodes):
        if last.op != _ASSIGNMENT or last.name in replaced:
            continue
        chain = chain_ending_at(last)
        if frames := _frames_of_whole_axis(chain):
            replaced.update(link.name for link in chain[1:])
            last.op = "stack"
            last.overload = ""
            last.args = {"tensors": frames, "dim": last.args["dim"]}
    remove_with_dependents(graph, replaced)


def _frames_of_whole_axis(chain: list[Node]) -> list[Ref] | None:
    """Return the assigned frames in order, or None unless the chain assigns each index of one axis exactly once."""
    dim = chain[0].args["dim"]
    frames = {link.args["index"]: link.args["src"] for link in chain if link.args["dim"] == dim}
    indices = range(len(chain))
    if chain[0].outputs[0].shape[dim] != len(chain) or frames.keys() != set(indices):
        return None
    return [frames[index] for index in indices]
