"""A rolled graph for any length, from those of two short ones: what differs between them is linear in the length."""

import dataclasses
import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from harness.graph.ir import Dim, Graph, Node, Ref, Spec
from harness.graph.passes.roll_loops import Unrollable

LENGTHS = (12, 24)
_DIFFERS = "the model does other things at other lengths"


def stretch(short: Graph, long: Graph, length: int | tuple[str, int]) -> Graph:
    """`length` is the real one or, to leave it free, the input and axis that have it."""
    if len(list(short.walk())) != len(list(long.walk())):
        raise Unrollable(_DIFFERS)
    names = {second.name: first.name for first, second in zip(short.walk(), long.walk(), strict=True)}
    for node in short.walk():
        if node.op == "constant" and not np.array_equal(short.tensors[node.name], long.tensors.get(node.name, ())):
            raise Unrollable("a constant of the model depends on the length")
    stretcher = _Stretcher(names, length)
    graph, inputs = stretcher.graph(short, long), len(short.inputs)
    others = [node for node in graph.nodes if node.op != "input"]
    graph.nodes = [*graph.inputs[:inputs], *stretcher.sizes.values(), *others]
    if isinstance(length, tuple):  # every loop must take a step
        counts = [
            stretcher.sizes[node.args["count"].node].args
            for node in graph.nodes
            if isinstance(node.args.get("count"), Ref)
        ]
        least = max((math.ceil((1 - each["plus"]) * each["over"] / each["times"]) for each in counts), default=0)
        next(node for node in graph.inputs if node.name == length[0]).args["limits"][length[1]][0] = least
    return dataclasses.replace(graph, tensors=short.tensors)


@dataclass
class _Stretcher:
    names: dict[str, str]
    length: int | tuple[str, int]
    sizes: dict[str, Node] = field(default_factory=dict)

    def graph(self, short: Graph, long: Graph) -> Graph:
        if len(short.nodes) != len(long.nodes):
            raise Unrollable(_DIFFERS)
        nodes = [self._node(*pair) for pair in zip(short.nodes, long.nodes, strict=True)]
        return Graph(nodes, self._value(short.outputs, long.outputs))

    def _node(self, short: Node, long: Node) -> Node:
        if (short.op, len(short.outputs)) != (long.op, len(long.outputs)):
            raise Unrollable(f"{_DIFFERS} ({short.source})")
        outputs = [self._spec(*pair) for pair in zip(short.outputs, long.outputs, strict=True)]
        body = self.graph(short.body, long.body) if short.body and long.body else None
        return dataclasses.replace(short, args=self._value(short.args, long.args), outputs=outputs, body=body)

    def _spec(self, short: Spec, long: Spec) -> Spec:
        if len(short.shape) != len(long.shape):
            raise Unrollable(_DIFFERS)
        size = None if short.size is None or long.size is None else self._dim(short.size, long.size)
        return Spec(tuple(map(self._dim, short.shape, long.shape)), short.dtype, size)

    def _dim(self, short: Dim, long: Dim) -> Dim:
        if short == long:
            return short
        if not (isinstance(short, int) and isinstance(long, int)):
            return f"{short}|{long}"
        size = self._linear(short, long)
        return size.node if isinstance(size, Ref) else size

    def _value(self, short: Any, long: Any) -> Any:
        if isinstance(short, dict) and isinstance(long, dict) and short.keys() == long.keys():
            return {key: self._value(short[key], long[key]) for key in short}
        if isinstance(short, list) and isinstance(long, list) and len(short) == len(long):
            return list(map(self._value, short, long))
        if short == (Ref(self.names[long.node], long.index) if isinstance(long, Ref) else long):
            return short
        if type(short) is int and type(long) is int:
            return self._linear(short, long)
        raise Unrollable(_DIFFERS)

    def _linear(self, short: int, long: int) -> int | Ref:
        slope = Fraction(long - short, LENGTHS[1] - LENGTHS[0])
        times, over = slope.as_integer_ratio()
        plus = short - LENGTHS[0] * times // over
        if isinstance(self.length, int):
            return self.length * times // over + plus
        name = f"time*{times}//{over}+{plus}"
        args = {"x": Ref(self.length[0]), "dim": self.length[1], "times": times, "over": over, "plus": plus}
        return self.sizes.setdefault(name, Node(name, "sym_size", args, [Spec((), "int64", name)])).ref
