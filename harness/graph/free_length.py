"""Making a rolled graph for any length of sequence, from the rolled graphs for two short lengths.

Every number that differs between the two is taken to be linear in the length. A long loop thus never has to be traced.
"""

import dataclasses
import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np

from harness.graph.ir import Dim, Graph, Node, Ref, Spec
from harness.graph.loop_step import NotRollable

LENGTHS = (12, 24)
"""The lengths at which the two graphs must be captured."""
_DIFFERS = "the model does other things at other lengths"

InputAxis = tuple[str, int]
"""The name of an input, and one of its axes."""


def extrapolate(short: Graph, long: Graph, length: int | InputAxis, axis_name: str = "time") -> Graph:
    """Return the graph for this length or, given the axis that holds the length, for any length.

    Raise `NotRollable` if the two graphs differ in more than their sizes.
    """
    short_nodes = list(short.walk())
    long_nodes = list(long.walk())
    if len(short_nodes) != len(long_nodes):
        raise NotRollable(_DIFFERS)
    for node in short_nodes:
        if node.op == "constant" and not np.array_equal(short.tensors[node.name], long.tensors.get(node.name, ())):
            raise NotRollable("a constant of the model depends on the length")
    short_names = {in_long.name: in_short.name for in_short, in_long in zip(short_nodes, long_nodes, strict=True)}
    extrapolator = _Extrapolator(short_names, length, axis_name)
    graph = extrapolator.graph(short, long)
    others = [node for node in graph.nodes if node.op != "input"]
    graph.nodes = [*graph.inputs, *extrapolator.sizes.values(), *others]
    graph.tensors = short.tensors
    return graph


def least_length(graph: Graph) -> int:
    """Return the shortest length at which every loop of an extrapolated graph takes a step."""
    sizes = {node.name: node for node in graph.nodes}
    least = []
    for node in graph.nodes:
        count = node.args.get("count")
        if isinstance(count, Ref):
            line = sizes[count.node].args
            least.append(math.ceil((1 - line["plus"]) * line["over"] / line["times"]))
    return max(least, default=0)


def plain_name(size: str) -> str | None:
    """Return the name of the free axis that a size is, or None if it is only computed from one."""
    name = size.removesuffix("*1//1+0")
    return name if name.isalpha() else None


@dataclass
class _Extrapolator:
    """Walks both graphs together. Each method takes a part of both, and returns that part for the wanted length."""

    short_names: dict[str, str]
    """By name in the long graph: the same node's name in the short one."""
    length: int | InputAxis
    axis_name: str
    sizes: dict[str, Node] = field(default_factory=dict)
    """By name: the new nodes that compute a size from a free length."""

    def graph(self, short: Graph, long: Graph) -> Graph:
        if len(short.nodes) != len(long.nodes):
            raise NotRollable(_DIFFERS)
        nodes = [self._node(*pair) for pair in zip(short.nodes, long.nodes, strict=True)]
        return Graph(nodes, self._value(short.outputs, long.outputs))

    def _node(self, short: Node, long: Node) -> Node:
        if short.op != long.op or len(short.outputs) != len(long.outputs):
            raise NotRollable(f"{_DIFFERS} ({short.source})")
        outputs = [self._spec(*pair) for pair in zip(short.outputs, long.outputs, strict=True)]
        body = self.graph(short.body, long.body) if short.body and long.body else None
        return dataclasses.replace(short, args=self._value(short.args, long.args), outputs=outputs, body=body)

    def _spec(self, short: Spec, long: Spec) -> Spec:
        if len(short.shape) != len(long.shape):
            raise NotRollable(_DIFFERS)
        size = None if short.size is None or long.size is None else self._dim(short.size, long.size)
        return Spec(tuple(map(self._dim, short.shape, long.shape)), short.dtype, size)

    def _dim(self, short: Dim, long: Dim) -> Dim:
        if short == long:
            return short
        if not (isinstance(short, int) and isinstance(long, int)):
            return f"{short}|{long}"  # it depends on another free axis too, so it only gets a name
        size = self._linear(short, long)
        return size.node if isinstance(size, Ref) else size

    def _value(self, short: Any, long: Any) -> Any:
        if isinstance(short, dict) and isinstance(long, dict) and short.keys() == long.keys():
            return {key: self._value(short[key], long[key]) for key in short}
        if isinstance(short, list) and isinstance(long, list) and len(short) == len(long):
            return list(map(self._value, short, long))
        if isinstance(long, Ref):
            long = Ref(self.short_names[long.node], long.index)
        if short == long:
            return short
        if type(short) is int and type(long) is int:
            return self._linear(short, long)
        raise NotRollable(_DIFFERS)

    def _linear(self, short: int, long: int) -> int | Ref:
        """Return `length * times // over + plus`, fitted to both values: a number, or a node if the length is free."""
        times, over = Fraction(long - short, LENGTHS[1] - LENGTHS[0]).as_integer_ratio()
        plus = short - LENGTHS[0] * times // over
        if isinstance(self.length, int):
            return self.length * times // over + plus
        input_name, axis = self.length
        name = f"{self.axis_name}*{times}//{over}+{plus}"
        args = {"x": Ref(input_name), "dim": axis, "times": times, "over": over, "plus": plus}
        return self.sizes.setdefault(name, Node(name, "sym_size", args, [Spec((), "int64", name)])).ref
