"""Writing a `Step` with Python's operators."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.loops.step import Block, Node, Step


@dataclass(frozen=True)
class Value:
    """A value of the step that is being built."""

    builder: "Builder"
    index: int

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.index]

    @property
    def width(self) -> int:
        return self.node.width

    def apply(self, function: str) -> "Value":
        return self.builder.elementwise(function, self)

    def where(self, then: "Value | float", otherwise: "Value | float") -> "Value":
        """Return `then` where this value is not 0, and else `otherwise`."""
        return self.builder.elementwise("where", self, then, otherwise)

    def reduced(self, reduction: str) -> "Value":
        return self.builder.add(reduction, [self], 1)

    def widened(self, width: int) -> "Value":
        """Return a value of width 1 repeated to this width. One that has the width is left as it is."""
        return self if self.width == width else self + self.builder.number(0, width)

    def times(self, block: Block, width: int) -> "Value":
        """Return the product of a block of weights with this value."""
        return self.builder.add("dense", [self], width, block)

    def __getitem__(self, part: slice) -> "Value":
        return self.builder.pieces([(self, *part.indices(self.width)[:2])])

    def __add__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("add", self, other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("sub", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.elementwise("sub", other, self)

    def __mul__(self, other: "Value | float") -> "Value":
        return self if other == 1 else self.builder.elementwise("mul", self, other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("div", self, other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.builder.elementwise("div", other, self)

    def __neg__(self) -> "Value":
        return self * -1

    def __lt__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("less", self, other)

    def __le__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("less_equal", self, other)

    def __gt__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("less", other, self)

    def __ge__(self, other: "Value | float") -> "Value":
        return self.builder.elementwise("less_equal", other, self)

    __radd__ = __add__
    __rmul__ = __mul__


Piece = tuple[Value, int, int]
"""A value, and the start and stop of a part of it."""


class Builder:
    """Collects the nodes of a step. An op that is repeated on the same arguments gives the same value."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._positions: dict[Node, int] = {}

    def add(self, op: str, args: Sequence[Value], width: int, data: Any = None) -> Value:
        node = Node(op, tuple(arg.index for arg in args), width, data)
        if node not in self._positions:
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
        return Value(self, self._positions[node])

    def copy(self, node: Node, values: Sequence[Value]) -> Value:
        """Add a node of another step, given the value here of each earlier node there."""
        args = [values[arg] for arg in node.args]
        if node.op == "join":
            return self.pieces([(arg, start, stop) for arg, (start, stop) in zip(args, node.data, strict=True)])
        return self.add(node.op, args, node.width, node.data)

    def number(self, number: float, width: int = 1) -> Value:
        return self.add("number", [], width, float(number))

    def elementwise(self, op: str, *operands: Value | float) -> Value:
        values = [each if isinstance(each, Value) else self.number(each) for each in operands]
        return self.add(op, values, max(value.width for value in values))

    def join(self, values: Sequence[Value]) -> Value:
        return self.pieces([(value, 0, value.width) for value in values])

    def pieces(self, pieces: Sequence[Piece]) -> Value:
        """Return the pieces end to end. A join never reads another join, and neighbours of one value are merged."""
        merged: list[Piece] = []
        for value, start, stop in (inner for piece in pieces for inner in self._unjoined(*piece)):
            if merged and merged[-1][0] == value and merged[-1][2] == start:
                start = merged.pop()[1]
            merged.append((value, start, stop))
        width = sum(stop - start for _, start, stop in merged)
        if len(merged) == 1 and merged[0][0].width == width:
            return merged[0][0]
        return self.add("join", [value for value, _, _ in merged], width, tuple(piece[1:] for piece in merged))

    def _unjoined(self, value: Value, start: int, stop: int) -> list[Piece]:
        if value.node.op == "number":
            return [(self.number(value.node.data, stop - start), 0, stop - start)]
        if value.node.op != "join":
            return [(value, start, stop)]
        found = []
        offset = 0
        for source, (first, last) in zip(value.node.args, value.node.data, strict=True):
            low, high = max(start - offset, 0), min(stop - offset, last - first)
            if low < high:
                found += self._unjoined(Value(self, source), first + low, first + high)
            offset += last - first
        return found


def pruned(step: Step) -> Step:
    """Return the step without the nodes on which no result depends. All states stay."""
    live = sorted(step.ancestors([*step.results(), *step.having("state")]))
    positions = {old: new for new, old in enumerate(live)}

    def moved(values: Sequence[int]) -> tuple[int, ...]:
        return tuple(positions[value] for value in values)

    return dataclasses.replace(
        step,
        nodes=tuple(step.nodes[old]._replace(args=moved(step.nodes[old].args)) for old in live),
        next_states=moved(step.next_states),
        outputs=moved(step.outputs),
        kept=moved(step.kept),
        totals=tuple(
            total._replace(
                rows=positions[total.rows], columns=None if total.columns is None else positions[total.columns]
            )
            for total in step.totals
        ),
    )


def rebuilt(step: Step, builder: Builder, values: Sequence[Value]) -> Step:
    """Return a forward step with the builder's nodes, in which `values` stand for its own."""
    next_states, outputs, kept = (
        tuple(values[old].index for old in part) for part in (step.next_states, step.outputs, step.kept)
    )
    return pruned(
        dataclasses.replace(step, nodes=tuple(builder.nodes), next_states=next_states, outputs=outputs, kept=kept)
    )
