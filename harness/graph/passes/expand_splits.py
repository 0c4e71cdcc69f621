"""The pass that replaces `unbind`, `split` and `chunk` with one `select` or `slice` for each piece."""

from harness.graph.editing import define_at_first_use
from harness.graph.ir import Graph, Node, Ref, Spec

_SPLITS = ("unbind", "split", "split_with_sizes", "chunk", "tensor_split", "unsafe_split", "unsafe_chunk")


def expand_splits(graph: Graph) -> None:
    """Take each piece of a split just before it is first read, unless the split is along a free axis.

    A loop over `x.unbind(1)` then has the same steps as one over `x[:, t]`.
    """
    specs = graph.specs()
    splits = {node.name: node for node in graph.nodes if _splits_a_fixed_axis(node, specs)}

    def piece(ref: Ref) -> Node | None:
        return _piece(splits[ref.node], ref.index, specs) if ref.node in splits else None

    graph.nodes = [node for node in graph.nodes if node.name not in splits]
    define_at_first_use(graph, piece)


def _splits_a_fixed_axis(node: Node, specs: dict[Ref, Spec]) -> bool:
    return node.op in _SPLITS and isinstance(specs[node.args["x"]].shape[node.args["dim"]], int)


def _piece(split: Node, index: int, specs: dict[Ref, Spec]) -> Node:
    """Return a node that computes one output of the split."""
    name = f"{split.name}_{index}th"
    x = split.args["x"]
    dim = split.args["dim"] % len(specs[x].shape)
    spec = split.outputs[index]
    if split.op == "unbind":
        return split.derived(name, "select", spec.shape, spec.dtype, x=x, dim=dim, index=index)
    start = sum(int(earlier.shape[dim]) for earlier in split.outputs[:index])
    end = start + int(spec.shape[dim])
    return split.derived(name, "slice", spec.shape, spec.dtype, x=x, dim=dim, start=start, end=end, step=1)
