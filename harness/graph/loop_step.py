"""Working out one step that can stand for all the repeated steps of a Python loop."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.graph.editing import with_dependents
from harness.graph.ir import Dim, Graph, Node, Ref, Spec
from harness.graph.repeats import Steps

# By op: the argument that says which frame it takes.
_FRAME_ARGUMENTS = {"select": "index", "slice": "start"}


class NotRollable(Exception):
    """The steps cannot become one loop. The message says why, in words for the user."""


class Position(NamedTuple):
    """Where a node stands among the unrolled steps."""

    step: int
    offset: int


class Carried(NamedTuple):
    """A value that each step hands to the next."""

    initial: Ref
    """What the first step reads, from before the loop."""
    updated: Ref
    """What the next step reads, from the body."""


class LoopStep:
    """The body of a loop and what it reads, worked out from the unrolled steps.

    The constructor leaves the graph as it is, and raises `NotRollable` if the steps differ too much.
    """

    def __init__(self, graph: Graph, specs: dict[Ref, Spec], steps: Steps, name: str) -> None:
        self.name = name
        self.specs = specs
        self.count = len(steps)
        self.first_node = steps[0][0]
        self.positions = {
            node.name: Position(number, offset) for number, step in enumerate(steps) for offset, node in enumerate(step)
        }
        self._numbers = itertools.count()
        self.before: list[Node] = []
        """New nodes that prepare the sequences, to go before the loop."""
        self.frames: dict[Ref, Node] = {}
        """By sequence: the body's input for its frame."""
        self.carried: dict[Carried, Node] = {}
        """By carried value: the body's input for it."""
        self.body = [self._body_node(copies) for copies in zip(*steps, strict=True)]
        self.after = with_dependents(graph, self.positions) - self.positions.keys()
        """The names of the other nodes that depend on a step, and so must go after the loop."""
        for node in itertools.chain.from_iterable(steps):
            if any(ref.node in self.after for ref in node.refs()):
                raise NotRollable(f"some steps do more than others ({self.first_node.source})")

    def contains(self, value: Any) -> bool:
        """Return whether the value is a reference to a node of one of the steps."""
        return isinstance(value, Ref) and value.node in self.positions

    def step_of(self, ref: Ref) -> int:
        return self.positions[ref.node].step

    def in_body(self, ref: Ref) -> Ref:
        """Return the reference in the body that stands for this reference to an unrolled step."""
        return Ref(f"{self.name}_step{self.positions[ref.node].offset}", ref.index)

    def new_name(self) -> str:
        return f"{self.name}_{next(self._numbers)}"

    def add_node(self, nodes: list[Node], op: str, shape: Sequence[Dim], dtype: str, **args: Any) -> Ref:
        """Append a new node to `nodes`, and return its output."""
        nodes.append(self.first_node.derived(self.new_name(), op, shape, dtype, **args))
        return nodes[-1].ref

    def take_rows(self, nodes: list[Node], x: Ref, row: Spec, indices: list[int]) -> Ref:
        """Append to `nodes` what takes these evenly spaced rows of `x`, and return the result."""
        shape = (len(indices), *row.shape)
        stride = indices[1] - indices[0]
        bounds = {"start": min(indices), "end": max(indices) + 1, "step": abs(stride)}
        rows = self.add_node(nodes, "slice", shape, row.dtype, x=x, dim=0, **bounds)
        if stride > 0:
            return rows
        return self.add_node(nodes, "flip", shape, row.dtype, x=rows, dims=[0])

    def _body_node(self, copies: Sequence[Node]) -> Node:
        """Return the body's node for `copies`, which are the nodes at one offset of every step."""
        first = copies[0]
        if any(copy.outputs != first.outputs for copy in copies):
            raise NotRollable(f"a tensor changes its shape from step to step ({first.source})")
        name = self.in_body(first.ref).node
        key = _FRAME_ARGUMENTS.get(first.op)
        if key and first.args[key] != copies[1].args[key]:
            frame = self._frame_input(copies, [copy.args[key] for copy in copies])
            return dataclasses.replace(first, name=name, op="reshape", overload="", args={"x": frame})
        args = {key: self._argument([copy.args.get(key) for copy in copies], first) for key in first.args}
        return dataclasses.replace(first, name=name, args=args)

    def _argument(self, values: list[Any], node: Node) -> Any:
        """Return the body's form of an argument that has these values in the steps."""
        first, *later = values
        if all(isinstance(value, list) and len(value) == len(first) for value in values):
            return [self._argument(list(items), node) for items in zip(*values, strict=True)]
        if not self.contains(first) and all(value == first for value in later):
            return first
        if all(map(self.contains, later)):
            inner = self.in_body(later[0])
            if self._reads(values, inner):
                return inner
            spec = self.specs[later[0]]
            starts_outside = not self.contains(first) and self.specs.get(first) == spec
            if starts_outside and self._reads(later, inner):
                return self._input(self.carried, Carried(first, inner), spec)
        raise NotRollable(f"a step uses its own number, or more than the step before it ({node.source})")

    def _reads(self, values: list[Any], inner: Ref) -> bool:
        """Return whether the values are the result `inner` of step 0, step 1 and so on."""
        return all(
            self.contains(value) and self.step_of(value) == step and self.in_body(value) == inner
            for step, value in enumerate(values)
        )

    def _input(self, inputs: dict[Any, Node], key: Ref | Carried, spec: Spec) -> Ref:
        return inputs.setdefault(key, Node(self.new_name(), "input", {}, [spec])).ref

    def _frame_input(self, copies: Sequence[Node], indices: list[int]) -> Ref:
        """Return the body's input for a frame, where the steps take the frames of one tensor at these indices.

        The tensor becomes a sequence of the loop, with time as its first axis.
        """
        first = copies[0]
        x = first.args["x"]
        spec = self.specs[x]
        dim = first.args["dim"] % len(spec.shape)
        stride = indices[1] - indices[0]
        evenly_spaced = indices == list(range(indices[0], indices[-1] + stride, stride)) and min(indices) >= 0
        one_frame = first.op == "select" or first.outputs[0].shape[dim] == 1
        one_outer_tensor = not self.contains(x) and all(copy.args["x"] == x for copy in copies)
        if not (evenly_spaced and one_frame and one_outer_tensor):
            raise NotRollable(f"a step reads other than the next frame of one tensor ({first.source})")
        other_axes = [axis for axis in range(len(spec.shape)) if axis != dim]
        frame = Spec(tuple(spec.shape[axis] for axis in other_axes), spec.dtype)
        shape = (spec.shape[dim], *frame.shape)
        time_first = self.add_node(self.before, "permute", shape, spec.dtype, x=x, dims=[dim, *other_axes])
        return self._input(self.frames, self.take_rows(self.before, time_first, frame, indices), frame)
