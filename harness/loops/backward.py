"""Differentiating a `Step`: its backward pass is another one, which starts at the last frame.

That step computes the forward values again from the kept states. Its state is the gradient of the forward state. Its
frames are the forward frames and then the outputs' gradients, and its outputs are the frames' gradients.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

from harness.loops.builder import Builder, Value, pruned
from harness.loops.step import COMPARISONS, Block, Step, Total

_WITHOUT_GRADIENT = (*COMPARISONS, "floor", "round", "largest", "nearest", "stop_gradient")
# By function: its derivative, from its argument and its result. That is apart from the gradient that it multiplies, so
# it can be computed for many frames at once.
_SLOPES: dict[str, Callable[[Value, Value], Value]] = {
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "exp": lambda x, y: y,
    "expm1": lambda x, y: y + 1,
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (x + 1),
    "sqrt": lambda x, y: 0.5 / y,
    "erf": lambda x, y: (-(x * x)).apply("exp") * (2 / math.sqrt(math.pi)),
    "sin": lambda x, y: x.apply("cos"),
    "cos": lambda x, y: -x.apply("sin"),
}


class Wanted(NamedTuple):
    """Which frames and weights need a gradient, and which outputs have one."""

    frames: tuple[bool, ...]
    weights: tuple[bool, ...]
    outputs: tuple[bool, ...]


@functools.cache
def backward_step(step: Step, wanted: Wanted) -> Step:
    """Return the step of the backward pass. It has an output for each frame that needs a gradient."""
    return _Differentiation(step, wanted).step()


class _Differentiation:
    """Goes back through the nodes of a step. A forward value is named by its position there."""

    def __init__(self, forward: Step, wanted: Wanted) -> None:
        self.forward = forward
        self.wanted = wanted
        self.builder = Builder()
        self.values: list[Value] = []
        """By forward value: the same, computed again."""
        for value, node in enumerate(forward.nodes):
            if value in forward.kept:
                self.values.append(self.builder.add("kept", [], node.width, forward.kept.index(value)))
            else:
                self.values.append(self.builder.copy(node, self.values))
        self.active = self._active_values()
        self.shares: defaultdict[int, list[tuple[int, Value]]] = defaultdict(list)
        """By forward value: each part of its gradient, with the place at which that starts."""
        self.totals: list[Total] = []

    def _active_values(self) -> set[int]:
        """Return the values through which a gradient reaches something that needs one."""
        active: set[int] = set()
        for value, node in enumerate(self.forward.nodes):
            is_source = (
                node.op == "state"
                or (node.op == "frame" and self.wanted.frames[node.data])
                or (node.op == "vector" and self.wanted.weights[node.data])
                or (node.op == "dense" and self.wanted.weights[node.data.weight])
            )
            if is_source or (node.op not in _WITHOUT_GRADIENT and not active.isdisjoint(node.args)):
                active.add(value)
        return active

    def step(self) -> Step:
        forward, builder = self.forward, self.builder
        for at, value in enumerate(forward.next_states):
            self._give(value, builder.add("state", [], forward.width(value), at))
        with_gradient = [value for value, given in zip(forward.outputs, self.wanted.outputs, strict=True) if given]
        for at, value in enumerate(with_gradient, len(self.wanted.frames)):
            self._give(value, builder.add("frame", [], forward.width(value), at))
        for value in reversed(range(len(forward.nodes))):
            if self.shares[value]:
                self._pass_back(value, self._gradient(value))
        frames = [value for value in forward.having("frame") if value in self.active]
        d_states = tuple(self._gradient(value).index for value in forward.having("state"))
        d_frames = tuple(self._gradient(value).index for value in frames)
        nodes, totals = tuple(builder.nodes), tuple(self.totals)
        return pruned(
            Step(nodes, forward.weight_shapes, d_states, d_frames, (), forward.kept_widths, totals, is_reversed=True)
        )

    def _give(self, value: int, gradient: Value, start: int = 0) -> None:
        """Add a share to the gradient of a value. That of a join goes straight to its parts."""
        node = self.forward.nodes[value]
        if value not in self.active:
            return
        if node.op != "join":
            self.shares[value].append((start, gradient))
            return
        offset = 0
        for source, (first, last) in zip(node.args, node.data, strict=True):
            low, high = max(start, offset), min(start + gradient.width, offset + last - first)
            if low < high:
                self._give(source, gradient[low - start : high - start], first + low - offset)
            offset += last - first

    def _gradient(self, value: int) -> Value:
        """Return the sum of a value's shares, with zeros where it has none."""
        width = self.forward.width(value)
        whole = [share for _, share in self.shares[value] if share.width == width]
        partial = [(start, share) for start, share in self.shares[value] if share.width < width]
        if partial or not whole:
            cuts = {0, width, *(start + end for start, share in partial for end in (0, share.width))}
            segments = []
            for low, high in pairwise(sorted(cuts)):
                covering = [share[low - at : high - at] for at, share in partial if at <= low < at + share.width]
                segments.append(functools.reduce(operator.add, covering or [self.builder.number(0, high - low)]))
            whole.append(self.builder.join(segments))
        return functools.reduce(operator.add, whole)

    def _pass_back(self, value: int, gradient: Value) -> None:
        node = self.forward.nodes[value]
        if node.op == "vector":
            self.totals.append(Total(node.data, gradient.index))
        elif node.op == "dense":
            self._pass_through_dense(node.args[0], node.data, gradient)
        elif node.op == "sum":
            self._give(node.args[0], gradient.widened(self.forward.width(node.args[0])))
        elif node.args:
            for at, arg in enumerate(node.args):
                if arg in self.active and not (node.op == "where" and at == 0):
                    self._give(arg, self._share(value, at, gradient))

    def _share(self, value: int, at: int, gradient: Value) -> Value:
        """Return the gradient of one argument of an elementwise op."""
        node, result = self.forward.nodes[value], self.values[value]
        args = [self.values[arg] for arg in node.args]
        factor: Value | float = 1
        if node.op in _SLOPES:
            factor = _SLOPES[node.op](args[0], result)
        elif node.op == "where":
            gradient = args[0].where(gradient, 0) if at == 1 else args[0].where(0, gradient)
        elif node.op == "mul":
            factor = args[1 - at]
        elif node.op == "div":
            factor = 1 / args[1] if at == 0 else -result / args[1]
        elif node.op == "sub" and at == 1:
            factor = -1
        share = gradient * factor
        return share if args[at].width == share.width else share.reduced("sum")

    def _pass_through_dense(self, x: int, block: Block, gradient: Value) -> None:
        if self.wanted.weights[block.weight]:
            self.totals.append(Total(block.weight, gradient.index, self.values[x].index, block.start))
        if x in self.active:
            start, stop = self._active_range(x)
            columns = Block(block.weight, block.start + start, block.start + stop, transposed=True)
            self._give(x, gradient.times(columns, stop - start), start)

    def _active_range(self, value: int) -> tuple[int, int]:
        """Return the part of a value that needs a gradient. A frame that is joined to the state often needs none."""
        node = self.forward.nodes[value]
        if node.op != "join":
            return 0, node.width
        bounds = pairwise(accumulate((stop - start for start, stop in node.data), initial=0))
        active = [each for source, each in zip(node.args, bounds, strict=True) if source in self.active]
        return active[0][0], active[-1][1]
