"""One spelling for each thing that a model can do, so that the steps of a loop look alike however they are written."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from harness.graph.ir import SOURCES, Graph, Node, Ref, Spec

_SPLITS = ("unbind", "split", "split_with_sizes", "chunk", "tensor_split", "unsafe_split", "unsafe_chunk")
_COPIES = ("clone", "contiguous", "alias", "lift_fresh_copy", "resolve_conj", "resolve_neg", "positive")


def simplify(graph: Graph) -> None:
    specs = graph.specs()
    splits = {node.name: node for node in graph.nodes if _is_static_split(node, specs)}
    graph.nodes = [node for node in graph.nodes if node.name not in splits]
    define_at_first_use(graph, lambda ref: _piece(splits[ref.node], ref.index, specs) if ref.node in splits else None)
    _drop_repeats(graph)
    _stack_assignments(graph)


def define_at_first_use(graph: Graph, make: Callable[[Ref], Node | None]) -> None:
    """Put the node that `make` gives in the place of a reference, just before the first node that needs it."""
    made: dict[Ref, Ref] = {}
    nodes: list[Node] = []

    def defined(ref: Ref) -> Ref:
        if ref not in made:
            if node := make(ref):
                node.redirect(defined)
                nodes.append(node)
            made[ref] = node.ref if node else ref
        return made[ref]

    for node in graph.nodes:
        node.redirect(defined)
        nodes.append(node)
    graph.outputs = {name: defined(ref) for name, ref in graph.outputs.items()}
    graph.nodes = nodes


def _is_static_split(node: Node, specs: dict[Ref, Spec]) -> bool:
    return node.op in _SPLITS and isinstance(specs[node.args["x"]].shape[node.args["dim"]], int)


def _piece(split: Node, index: int, specs: dict[Ref, Spec]) -> Node:
    x, spec = split.args["x"], split.outputs[index]
    new = partial(split.derived, f"{split.name}_{index}th", shape=spec.shape, dtype=spec.dtype, x=x)
    dim = split.args["dim"] % len(specs[x].shape)
    if split.op == "unbind":
        return new("select", dim=dim, index=index)
    start = sum(int(before.shape[dim]) for before in split.outputs[:index])
    return new("slice", dim=dim, start=start, end=start + int(spec.shape[dim]), step=1)


def _drop_repeats(graph: Graph) -> None:
    """Nodes that change nothing, or repeat an earlier one. The latter also takes what is constant out of a loop."""
    specs, kept = graph.specs(), []
    same: dict[Ref, Ref] = {}
    seen: dict[str, Node] = {}

    def first_of(ref: Ref) -> Ref:
        return same.get(ref, ref)

    for node in graph.nodes:
        node.redirect(first_of)
        if unchanged := _unchanged(node, specs):
            same[node.ref] = unchanged
            continue
        unique = node.op in SOURCES or "dropout" in node.op or node.args.get("dropout_p") or node.op == "attention"
        first = node if unique else seen.setdefault(repr((node.op, node.args, node.outputs)), node)
        if first is node:
            kept.append(node)
        else:
            same |= {Ref(node.name, at): Ref(first.name, at) for at in range(len(node.outputs))}
    graph.nodes, graph.outputs = kept, {name: first_of(ref) for name, ref in graph.outputs.items()}


def _unchanged(node: Node, specs: dict[Ref, Spec]) -> Ref | None:
    source = node.args.get("src" if node.op in ("copy", "slice_scatter") else "x")
    idle = node.op in (*_COPIES, "cast", "slice", "expand", "view", "reshape", "copy", "slice_scatter")
    return source if idle and isinstance(source, Ref) and [specs[source]] == node.outputs else None


def _stack_assignments(graph: Graph) -> None:
    """`out[:, t] = frame` for every t is a stack of the frames."""
    live, by_name = graph.live(), {node.name: node for node in graph.nodes}
    users = Counter(ref.node for node in graph.nodes if node.name in live for ref in node.refs())
    removed: set[str] = set()
    for last in reversed(graph.nodes):
        if last.op != "select_scatter" or last.name in removed:
            continue
        chain = [last]
        while (before := by_name[chain[-1].args["x"].node]).op == last.op and users[before.name] == 1:
            chain.append(before)
        frames = {link.args["index"]: link.args["src"] for link in chain if link.args["dim"] == last.args["dim"]}
        length = last.outputs[0].shape[last.args["dim"]]
        if length == len(chain) and frames.keys() == set(range(len(chain))):
            removed |= {link.name for link in chain[1:]}
            last.args = {"tensors": [frames[at] for at in range(len(chain))], "dim": last.args["dim"]}
            last.op, last.overload = "stack", ""
    # Other dead nodes stay until loops are rolled: without them, the last step would differ from the rest.
    for node in graph.nodes:
        unread = node.op in ("select", "slice") and node.name not in live
        if unread or any(ref.node in removed for ref in node.refs()):
            removed.add(node.name)
    graph.nodes = [node for node in graph.nodes if node.name not in removed]
