"""Computing in torch what does not depend on the inputs: constants, and views of parameters."""

from typing import Any

import numpy as np
import torch

from harness.graph.ir import Graph, Node, map_refs

_RESHAPES = ("view", "reshape", "_unsafe_view", "unsqueeze", "squeeze", "flatten", "unflatten")
_VIEWS = (*_RESHAPES, "t", "transpose", "permute", "numpy_T", "mT", "movedim", "select", "slice", "narrow", "flip")


def constant_names(graph: Graph) -> set[str]:
    names: set[str] = set()
    for node in graph.nodes:
        if node.op == "constant" or (_is_foldable(node) and all(ref.node in names for ref in node.refs())):
            names.add(node.name)
    return names


def fold(graph: Graph) -> None:
    """A view of a parameter keeps its op, and gets the places of its elements: a layer can then own that weight."""
    fixed, parameters = constant_names(graph), {node.name for node in graph.nodes if node.op == "parameter"}

    def places(name: str) -> np.ndarray:
        stored = graph.tensors[name]
        return np.arange(stored.size, dtype=np.int32).reshape(stored.shape) if name in parameters else stored

    for node in graph.nodes:
        if node.name in fixed and node.op != "constant":
            graph.tensors[node.name] = _evaluate(node, graph.tensors.__getitem__).astype(node.outputs[0].dtype)
            node.op, node.args = "constant", {}
        elif node.op in _VIEWS and _is_foldable(node) and all(ref.node in graph.tensors for ref in node.refs()):
            graph.tensors[node.name] = _evaluate(node, places)
    graph.prune()


def _overload(node: Node) -> Any:
    packet = getattr(torch.ops.aten, node.op, None)
    return getattr(packet, node.overload, None) if node.overload else packet


def _is_foldable(node: Node) -> bool:
    static = len(node.outputs) == 1 and all(isinstance(size, int) for size in node.outputs[0].shape)
    if not static or "dropout" in node.op or node.op in ("batch_norm", "sym_size", "input"):
        return False
    op = _overload(node)
    return node.op == "cast" or (op is not None and torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ()))


def _evaluate(node: Node, value_of: Any) -> np.ndarray:
    args = map_refs(node.args, lambda ref: torch.tensor(value_of(ref.node)))
    if node.op in (*_RESHAPES, "cast"):
        return np.array(args["x"].reshape(node.outputs[0].shape).numpy())
    if not node.overload:  # made by the harness, with its arguments in order
        return np.array(_overload(node)(*args.values()).numpy())
    names = {each.name for each in _overload(node)._schema.arguments}
    main = "self" if "self" in names else "input" if "input" in names else "x"
    args = {main if key == "x" else key: value for key, value in args.items()}
    if "dtype" in names:
        args["dtype"] = getattr(torch, node.outputs[0].dtype)
    return np.array(_overload(node)(**args).contiguous().numpy())
