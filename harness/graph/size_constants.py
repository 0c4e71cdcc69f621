"""Finding the numbers that meet a free size in a graph. A translation is most likely to be wrong around them."""

from harness.graph.ir import Graph, Node, Ref, Spec

_BOUNDS = {"slice": ("start", "end"), "slice_scatter": ("start", "end"), "tril": ("diagonal",), "triu": ("diagonal",)}
_MEETINGS = ("eq", "ne", "lt", "le", "gt", "ge", "remainder", "fmod", "floor_divide", "minimum", "maximum", "clamp")
_LARGEST = 2**16


def size_constants(graph: Graph) -> list[int]:
    """Return the bounds of slices along a free axis, and what a size or a position is compared with or divided by."""
    specs = graph.specs()
    from_sizes: set[str] = set()
    found: list[object] = []
    for node in graph.walk():
        read = [ref.node in from_sizes for ref in node.refs() if ref.node not in graph.tensors]
        if node.op == "sym_size" or (read and all(read)):
            from_sizes.add(node.name)
        if node.op in _MEETINGS and node.name in from_sizes:
            found += node.args.values()
        elif node.op in _BOUNDS and _is_along_a_free_axis(node, specs):
            found += [node.args.get(name) for name in _BOUNDS[node.op]]
    return sorted({abs(value) for value in found if type(value) is int and 1 < abs(value) <= _LARGEST})


def _is_along_a_free_axis(node: Node, specs: dict[Ref, Spec]) -> bool:
    return isinstance(specs[node.args["x"]].shape[node.args.get("dim", -1)], str)
