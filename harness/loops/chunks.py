"""Running a `Step` on a chunk of frames with a framework's own ops. Both frameworks' tuned arms run this code.

A value is a tensor of (width, frames x batch), so that the long axis is the contiguous one. What is the same for all
sequences is (width, 1), or a Python number. Only what leads from state to state goes frame by frame.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.loops.hoisting import stages_of
from harness.loops.step import Node, Step, Total

Tensor = Any
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "stop_gradient": lambda x: x,
}


@dataclass(frozen=True)
class Ops:
    """What a chunk needs of a framework, besides operators and slices."""

    functions: Mapping[str, Callable[..., Tensor]]
    """By op: the functions, comparisons and reductions, `where`, and `nearest`, which also takes the codebook."""
    product: Callable[[Tensor, Tensor], Tensor]
    transpose: Callable[[Tensor], Tensor]
    concat: Callable[[list[Tensor], int], Tensor]
    split: Callable[[Tensor, int], Sequence[Tensor]]
    """Splits a tensor into this many equal blocks of columns."""
    row_sums: Callable[[Tensor], Tensor]
    """A framework may leave the rows as they are, and sum them after the loop."""
    number: Callable[[float, Tensor], Tensor]
    """Returns the number as a (1, 1) tensor like the given one."""
    broadcast: Callable[[Tensor, int, Any], Tensor]
    """Takes a tensor, and the numbers of rows and columns to give it."""


class ChunkResults(NamedTuple):
    states: list[Tensor]
    outputs: list[Tensor]
    kept: list[Tensor]
    totals: list[Tensor]


class Chunk:
    """A step, ready to run on chunks of any number of frames."""

    def __init__(self, step: Step, ops: Ops) -> None:
        self.step = step
        self.ops = ops
        self.stages = stages_of(step)
        self.states = step.having("state")
        self.varying = step.descendants(step.having("state", "frame", "kept"))
        """The values that have a column for each sequence."""
        read_inside = {*step.next_states, *(arg for value in self.stages.inside for arg in step.nodes[value].args)}
        self.handed_in = [value for value in self.stages.before if value in read_inside]
        reading = step.having("vector", "dense", "nearest")
        self.views = list(dict.fromkeys((step.nodes[value].op, step.nodes[value].data) for value in reading))
        """Each way in which a weight is read, as the op and the data of a node."""

    def arranged(self, weights: list[Tensor]) -> list[Tensor]:
        """Return the weights as `run` takes them. Cutting and transposing them inside the loop would be slower."""
        views = []
        for op, data in self.views:
            if op == "dense":
                matrix = weights[data.weight][:, data.start : data.stop]
                views.append(self.ops.transpose(matrix) if data.transposed else matrix)
            else:
                views.append(weights[data][:, None] if op == "vector" else weights[data])
        return views

    def run(
        self,
        count: int,
        batch: Any,
        frames: list[Tensor],
        kept: list[Tensor],
        states: list[Tensor],
        weights: list[Tensor],
    ) -> ChunkResults:
        """Take `count` steps from these states."""
        whole = Values(self, count * batch, weights, states[0])
        whole.start(frames, kept)
        return whole.finish(self.advance(count, batch, whole, states))

    def advance(self, count: int, batch: Any, whole: "Values", states: list[Tensor]) -> list[Tensor]:
        """Go from state to state, give `whole` the collected values, and return the last states."""
        step, ops = self.step, self.ops
        columns = {value: ops.split(whole.of[value], count) for value in self.handed_in if value in self.varying}
        by_frame = []
        for at in reversed(range(count)) if step.is_reversed else range(count):
            single = Values(self, batch, whole.weights, states[0])
            for value in self.handed_in:
                single.of[value] = columns[value][at] if value in columns else whole.of[value]
            for value, state in zip(self.states, states, strict=True):
                single.of[value] = state
            single.compute(self.stages.inside)
            states = [single.full(value) for value in step.next_states]
            by_frame.append(single)
        if step.is_reversed:
            by_frame.reverse()
        for value in self.stages.collected:
            whole.of[value] = ops.concat([single.of[value] for single in by_frame], 1)
        return states


class Values:
    """The tensors of a step's values, for a number of columns."""

    def __init__(self, chunk: Chunk, columns: Any, weights: list[Tensor], like: Tensor) -> None:
        self.chunk = chunk
        self.columns = columns
        self.weights = weights
        self.like = like
        self.of: dict[int, Tensor] = {}

    def start(self, frames: list[Tensor], kept: list[Tensor]) -> None:
        """Compute what does not depend on the state."""
        for value, node in enumerate(self.chunk.step.nodes):
            if node.op in ("frame", "kept"):
                self.of[value] = frames[node.data] if node.op == "frame" else kept[node.data]
        self.compute(self.chunk.stages.before)

    def finish(self, states: list[Tensor]) -> ChunkResults:
        """Compute the rest, once the collected values are known for all frames."""
        step = self.chunk.step
        self.compute(self.chunk.stages.after)
        outputs = [self.full(value) for value in step.outputs]
        kept = [self.full(value) for value in step.kept]
        return ChunkResults(states, outputs, kept, [self._total(total) for total in step.totals])

    def compute(self, values: Iterable[int]) -> None:
        for value in values:
            if value not in self.of:
                self.of[value] = self._result(value, self.chunk.step.nodes[value])

    def full(self, value: int) -> Tensor:
        """Return a value with all of its rows and columns."""
        tensor = self._tensor(value)
        if value in self.chunk.varying:
            return tensor
        return self.chunk.ops.broadcast(tensor, self.chunk.step.width(value), self.columns)

    def _tensor(self, value: int) -> Tensor:
        ops, node = self.chunk.ops, self.chunk.step.nodes[value]
        if node.op == "number":
            return ops.broadcast(ops.number(node.data, self.like), node.width, 1)
        return self.of[value]

    def _weight(self, node: Node) -> Tensor:
        return self.weights[self.chunk.views.index((node.op, node.data))]

    def _result(self, value: int, node: Node) -> Tensor:
        ops, nodes = self.chunk.ops, self.chunk.step.nodes
        if node.op == "number":
            return node.data
        if node.op == "vector":
            return self._weight(node)
        if node.op == "dense":
            return ops.product(self._weight(node), self._tensor(node.args[0]))
        if node.op == "join":
            read = self.full if value in self.chunk.varying else self._tensor
            parts = [read(arg)[node.data[at][0] : node.data[at][1]] for at, arg in enumerate(node.args)]
            return ops.concat(parts, 0) if len(parts) > 1 else parts[0]
        if node.op == "nearest":
            return ops.functions["nearest"](self._tensor(node.args[0]), self._weight(node))
        if node.op not in _OPERATORS:
            return ops.functions[node.op](*map(self._tensor, node.args))
        # A plain number needs no tensor, as long as the other operand gives the result its width.
        has_width = any(nodes[arg].op != "number" and nodes[arg].width == node.width for arg in node.args)
        return _OPERATORS[node.op](*(self.of[arg] if has_width else self._tensor(arg) for arg in node.args))

    def _total(self, total: Total) -> Tensor:
        ops = self.chunk.ops
        if total.columns is None:
            return ops.row_sums(self.full(total.rows))
        return ops.product(self.full(total.rows), ops.transpose(self.full(total.columns)))
