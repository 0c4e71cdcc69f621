"""The pass that moves each `permute` down the graph, until it cancels another or an op needs that order of axes.

A Keras model's graph has two around every convolution. Afterwards, a chain of them has one at each end.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from harness.graph.ir import Dim, Graph, Node, Ref, Spec

_ELEMENTWISE = {
    *("abs", "neg", "exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "square", "reciprocal", "sin", "cos", "tanh"),
    *("erf", "floor", "ceil", "round", "sign", "isnan", "isinf", "isfinite", "logical_not", "cast", "detach"),
    *("sigmoid", "relu", "relu6", "elu", "selu", "softplus", "leaky_relu", "gelu", "silu", "hardsigmoid", "hardswish"),
    *("log_sigmoid", "dropout", "alpha_dropout", "add", "sub", "mul", "div", "pow", "maximum", "minimum", "where"),
    *("eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or"),
}
_ALONG_AXES = {"slice", "softmax", "log_softmax", "cumsum", "repeat_interleave", "cat", "flip", "roll", "pad"}
_REDUCING = {"sum", "mean", "amax", "amin", "any", "all", "select"}

Order = tuple[int, ...]


class _Permuted(NamedTuple):
    """A tensor as the `permute` of another."""

    base: Ref
    dims: Order


def sink_permutes(graph: Graph) -> None:
    """Let each op that works in any order of axes work before the `permute` of its operands. It leaves dead nodes."""
    _Sinker(graph, graph.specs(), itertools.count()).rewrite(graph)


def _inverse(dims: Order) -> Order:
    return tuple(dims.index(axis) for axis in range(len(dims)))


def _without_ones(shape: Sequence[Dim]) -> list[Dim]:
    return [size for size in shape if size != 1]


@dataclasses.dataclass
class _Sinker:
    whole: Graph
    specs: dict[Ref, Spec]
    numbers: Iterator[int]
    nodes: list[Node] = dataclasses.field(default_factory=list)
    permuted: dict[Ref, _Permuted] = dataclasses.field(default_factory=dict)
    readers: Counter[Ref] = dataclasses.field(default_factory=Counter)
    same: dict[Ref, Ref] = dataclasses.field(default_factory=dict)
    """For each node that has gone: the earlier result that it equals."""

    def rewrite(self, graph: Graph) -> None:
        self.readers = Counter(graph.refs())
        for node in graph.nodes:
            node.redirect(lambda ref: self.same.get(ref, ref))
            if node.body:
                _Sinker(self.whole, self.specs, self.numbers).rewrite(node.body)
            self._add(node)
        graph.nodes = self.nodes
        graph.outputs = {name: self.same.get(ref, ref) for name, ref in graph.outputs.items()}
        self._join_reshapes(graph)

    def _add(self, node: Node) -> None:
        operands = self._operands(node)
        held = [self.permuted[ref] for ref in operands if ref in self.permuted]
        if node.name in self.whole.tensors:
            self.nodes.append(node)
        elif node.op == "permute":
            self._add_permute(node, node.args["x"], tuple(node.args["dims"]))
        elif node.op == "sym_size" and held:
            node.args |= {"x": held[0].base, "dim": held[0].dims[node.args["dim"]]}
            self.nodes.append(node)
        elif dims := self._order_to_work_in(node, operands):
            self._add_before_permute(node, dims)
        else:
            self.nodes.append(node)

    def _operands(self, node: Node) -> list[Ref]:
        if node.op == "cat":
            return list(node.args["tensors"])
        keys = node.args if node.op in _ELEMENTWISE else ["x"]
        return [value for key in keys if isinstance(value := node.args.get(key), Ref) and self.specs[value].shape]

    def _order_to_work_in(self, node: Node, operands: list[Ref]) -> Order | None:
        """Return the `permute` that most of the op's large operands come from, if the op can go before it."""
        if node.op not in _ELEMENTWISE | _ALONG_AXES | _REDUCING or node.args.get("mode", "constant") != "constant":
            return None
        rank = max((len(self.specs[ref].shape) for ref in operands), default=0)
        large = [ref for ref in operands if len(self.specs[ref].shape) == rank and ref.node not in self.whole.tensors]
        orders = Counter(self.permuted[ref].dims for ref in large if ref in self.permuted)
        plain = [ref for ref in large if ref not in self.permuted and len(_without_ones(self.specs[ref].shape)) > 2]
        if not orders:
            return None
        dims, count = orders.most_common(1)[0]
        stays_anyway = any(self.readers[ref] > 1 for ref in large if ref in self.permuted)
        return None if count < len(plain) or (count == len(plain) and stays_anyway) else dims

    def _add_permute(self, node: Node, x: Ref, dims: Order) -> None:
        """Add `node` as this permute of `x`, joined with the one that `x` comes from."""
        if x in self.permuted:
            x, dims = self.permuted[x].base, tuple(self.permuted[x].dims[dim] for dim in dims)
        if dims == tuple(range(len(dims))):
            self.same[node.ref] = x
            return
        self.permuted[node.ref] = _Permuted(x, dims)
        self.nodes.append(dataclasses.replace(node, op="permute", args={"x": x, "dims": list(dims)}))

    def _new(self, like: Node, op: str, shape: Sequence[Dim], dtype: str, args: dict[str, Any]) -> Node:
        node = Node(f"%moved{next(self.numbers)}", op, args, [Spec(tuple(shape), dtype)], like.module, like.source)
        self.specs[node.ref] = node.outputs[0]
        return node

    def _before_permute(self, reader: Node, ref: Ref, dims: Order) -> Ref:
        """Return the tensor whose permute by `dims` is this operand, once that has been broadcast to their rank."""
        spec = self.specs[ref]
        shape = (1,) * (len(dims) - len(spec.shape)) + spec.shape
        if not _without_ones(shape):
            return ref
        if shape != spec.shape:
            self.nodes.append(self._new(reader, "reshape", shape, spec.dtype, {"x": ref}))
            ref = self.nodes[-1].ref
        node = self._new(reader, "permute", [shape[axis] for axis in _inverse(dims)], spec.dtype, {})
        self._add_permute(node, ref, _inverse(dims))
        return self.same.get(node.ref, node.ref)

    def _add_before_permute(self, node: Node, dims: Order) -> None:
        operands = self._operands(node)
        moved = {ref: self._before_permute(node, ref, dims) for ref in operands}
        inner = dataclasses.replace(node)
        inner.redirect(lambda ref: moved.get(ref, ref))
        args = inner.args | _renumbered_axes(node, dims)
        gone = []
        if node.op in _REDUCING and not args.get("keepdim"):
            gone = args["dim"] if isinstance(args["dim"], list) else [args["dim"]]
        left = tuple(dim - sum(other < dim for other in gone) for dim in dims if dim not in gone)
        spec = node.outputs[0]
        self.nodes.append(self._new(node, node.op, [spec.shape[axis] for axis in _inverse(left)], spec.dtype, args))
        self._add_permute(node, self.nodes[-1].ref, left)

    def _join_reshapes(self, graph: Graph) -> None:
        """Make a `reshape` of each permute that moves only axes of size 1, and one of two such reshapes in a row."""
        sources: dict[Ref, Ref] = {}
        for node in graph.nodes:
            if node.op not in ("permute", "reshape") or node.name in self.whole.tensors:
                continue
            x = node.args["x"]
            before = self.specs[x].shape
            moved = [dim for dim in node.args.get("dims", ()) if before[dim] != 1]
            if moved == sorted(moved) and _without_ones(before) == _without_ones(node.outputs[0].shape):
                sources[node.ref] = sources.get(x, x)
                node.op, node.args = "reshape", {"x": sources[node.ref]}


def _renumbered_axes(node: Node, dims: Order) -> dict[str, Any]:
    """Return the node's arguments that name axes, for operands from before the permute."""
    if node.op == "pad":
        amounts = [*node.args["pad"], *[0] * (2 * len(dims) - len(node.args["pad"]))]
        by_axis = {dims[-1 - at]: amounts[2 * at : 2 * at + 2] for at in range(len(dims))}
        first = min(axis for axis, pair in by_axis.items() if any(pair))
        return {"pad": [amount for axis in range(len(dims) - 1, first - 1, -1) for amount in by_axis[axis]]}
    changed: dict[str, Any] = {}
    for key in node.args.keys() & {"dim", "dims"}:
        axes = node.args[key]
        changed[key] = [dims[axis] for axis in axes] if isinstance(axes, list) else dims[axes]
    return changed
