"""Making the repeated step of a Python loop one `loop` node."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.passes.simplify import define_at_first_use
from harness.graph.repeats import Repeat, Steps, repeats


class Unrollable(Exception):
    """The message says why."""


class Rolled(NamedTuple):
    loops: int
    problem: str | None
    """Why the largest repeat that is left could not be rolled."""


def roll(graph: Graph, recurrent_only: bool = False) -> Rolled:
    loops = 0
    while True:
        problems = []
        for repeat in (repeat for repeat in repeats(graph) if repeat.is_recurrence or not recurrent_only):
            try:
                _loop_of(graph, repeat, f"loop{loops}").insert()
                break
            except Unrollable as problem:
                problems.append((repeat.size * repeat.count, str(problem)))
        else:
            return Rolled(loops, max(problems)[1] if problems else None)
        loops += 1


def _loop_of(graph: Graph, repeat: Repeat, name: str) -> "_Loop":
    specs, problems = graph.specs(), []
    for steps in repeat.readings():
        try:
            return _Loop(graph, specs | Graph(steps[-1], {}).specs(), steps, name)
        except Unrollable as problem:
            problems.append(problem)
    raise problems[0]


class _Loop:
    """Making one works out the step and changes nothing."""

    def __init__(self, graph: Graph, specs: dict[Ref, Spec], steps: Steps, name: str) -> None:
        self.graph, self.steps, self.name, self.specs = graph, steps, name, specs
        self.places = {node.name: (at, place) for at, step in enumerate(steps) for place, node in enumerate(step)}
        self.names = (f"{name}_{number}" for number in itertools.count())
        self.before: list[Node] = []
        self.frames: dict[Ref, Node] = {}
        """By sequence: the step's input for its frame."""
        self.carried: dict[tuple[Ref, Ref], Node] = {}
        """By first value and next value: the step's input."""
        self.collected: list[Ref] = []
        self.body = [self._node(place, column) for place, column in enumerate(zip(*steps, strict=True))]
        later = set(self.places)
        for node in graph.nodes:
            if any(ref.node in later for ref in node.refs()):
                later.add(node.name)
        self.later = later - set(self.places)
        if any(ref.node in self.later for step in steps for node in step for ref in node.refs()):
            raise Unrollable(f"some steps do more than others ({steps[0][0].source})")

    def _inner(self, ref: Ref) -> Ref:
        return Ref(f"{self.name}_step{self.places[ref.node][1]}", ref.index)

    def _node(self, place: int, column: Sequence[Node]) -> Node:
        first = column[0]
        if any(node.outputs != first.outputs for node in column):
            raise Unrollable(f"a tensor changes its shape from step to step ({first.source})")
        node = dataclasses.replace(first, name=f"{self.name}_step{place}")
        key = {"select": "index", "slice": "start"}.get(first.op)
        if key and first.args[key] != column[1].args[key]:
            node.op, node.overload, node.args = "reshape", "", {"x": self._frame(column, key)}
        else:
            node.args = {key: self._argument([each.args.get(key) for each in column], first) for key in first.args}
        return node

    def _argument(self, values: list[Any], node: Node) -> Any:
        if all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
            return [self._argument(list(items), node) for items in zip(*values, strict=True)]
        inside = [isinstance(value, Ref) and value.node in self.places for value in values]
        if not any(inside) and all(value == values[0] for value in values):
            return values[0]
        if all(inside[1:]):
            origins = {(at - self.places[ref.node][0], self._inner(ref)) for at, ref in enumerate(values) if inside[at]}
            lag, inner = origins.pop()
            if not origins and lag == 0 and inside[0]:
                return inner
            if not origins and lag == 1 and not inside[0] and self.specs.get(values[0]) == self.specs[values[1]]:
                return self._input(self.carried, (values[0], inner), self.specs[values[0]])
        raise Unrollable(f"a step uses its own number, or more than the step before it ({node.source})")

    def _input(self, table: dict[Any, Node], key: Any, spec: Spec) -> Ref:
        return table.setdefault(key, Node(next(self.names), "input", {}, [spec])).ref

    def _frame(self, column: Sequence[Node], key: str) -> Ref:
        """Each step takes the next frame of one tensor: make that a sequence, with time first."""
        first, places = column[0], [node.args[key] for node in column]
        x, spec = first.args["x"], self.specs[first.args["x"]]
        dim, stride = first.args["dim"] % len(spec.shape), places[1] - places[0]
        evenly = places == list(range(places[0], places[-1] + stride, stride)) and min(places) >= 0
        single = first.op == "select" or first.outputs[0].shape[dim] == 1
        if not (evenly and single) or x.node in self.places or any(node.args["x"] != x for node in column):
            raise Unrollable(f"a step reads other than the next frame of one tensor ({first.source})")
        rest = [axis for axis in range(len(spec.shape)) if axis != dim]
        frame = Spec(tuple(spec.shape[axis] for axis in rest), spec.dtype)
        x = self._add(self.before, "permute", (spec.shape[dim], *frame.shape), spec.dtype, x=x, dims=[dim, *rest])
        return self._input(self.frames, self._rows(self.before, x, frame, places), frame)

    def _add(self, nodes: list[Node], op: str, shape: Sequence[Any], dtype: str, **args: Any) -> Ref:
        nodes.append(self.steps[0][0].derived(next(self.names), op, shape, dtype, **args))
        return nodes[-1].ref

    def _rows(self, nodes: list[Node], x: Ref, row: Spec, places: list[int]) -> Ref:
        shape, stride = (len(places), *row.shape), places[1] - places[0]
        bounds = {"start": min(places), "end": max(places) + 1, "step": abs(stride)}
        x = self._add(nodes, "slice", shape, row.dtype, x=x, dim=0, **bounds)
        return x if stride > 0 else self._add(nodes, "flip", shape, row.dtype, x=x, dims=[0])

    def _collected(self, ref: Ref) -> Ref:
        if self._inner(ref) not in self.collected:
            self.collected.append(self._inner(ref))
        return Ref(self.name, len(self.carried) + self.collected.index(self._inner(ref)))

    def insert(self) -> None:
        graph, count = self.graph, len(self.steps)
        loop = Node(self.name, "loop", {}, [], source=self.steps[0][0].source)
        after: list[Node] = []
        for node in (node for node in graph.nodes if node.name in self.later):
            if node.op in ("stack", "cat"):
                self._join(node, after)
            after.append(node)
        earlier = [node for node in graph.nodes if node.name not in self.later and node.name not in self.places]
        graph.nodes = [*earlier, *self.before, loop, *after]
        used = [*(ref for node in after for ref in node.refs()), *graph.outputs.values()]
        read_early = {self._inner(ref) for ref in used if self.places.get(ref.node, (count,))[0] < count - 1}
        finals = {inner: Ref(self.name, at) for at, (_, inner) in enumerate(self.carried) if inner not in read_early}
        graph.redirect(lambda ref: finals.get(self._inner(ref), ref) if ref.node in self.places else ref)
        define_at_first_use(graph, lambda ref: self._one_step(ref) if ref.node in self.places else None)
        given = [*(inner for _, inner in self.carried), *self.collected]
        nodes = [*self.frames.values(), *self.carried.values(), *self.body]
        loop.body = Graph(nodes, {str(at): ref for at, ref in enumerate(given)})
        loop.args = {"count": count, "sequences": list(self.frames), "initial": [first for first, _ in self.carried]}
        specs = loop.body.specs()
        loop.outputs = [specs[ref] for ref in given[: len(self.carried)]]
        loop.outputs += [Spec((count, *specs[ref].shape), specs[ref].dtype) for ref in self.collected]

    def _one_step(self, ref: Ref) -> Node:
        spec, step = self.specs[ref], self.places[ref.node][0]
        x = self._collected(ref)
        return Node(next(self.names), "select", {"x": x, "dim": 0, "index": step}, [spec], source=f"{x}")

    def _join(self, node: Node, nodes: list[Node]) -> None:
        """Let a stack or concatenation of every step's result take what the loop has collected."""
        pieces, (whole,) = [], node.outputs
        dim = node.args["dim"] % len(whole.shape)
        for inner, group in itertools.groupby(
            node.args["tensors"], lambda ref: ref.node in self.places and self._inner(ref)
        ):
            refs = list(group)
            places = [self.places[ref.node][0] for ref in refs] if inner else []
            if len(places) < 3 or {second - first for first, second in itertools.pairwise(places)} not in ({1}, {-1}):
                for ref in refs:
                    spec = self.specs[ref]
                    shape = [*spec.shape[:dim], 1, *spec.shape[dim:]]
                    pieces.append(ref if node.op == "cat" else self._add(nodes, "reshape", shape, spec.dtype, x=ref))
                continue
            row = self.specs[refs[0]]
            order = [*range(1, dim + 1), 0, *range(dim + 1, len(row.shape) + 1)]
            x, shape = self._rows(nodes, self._collected(refs[0]), row, places), [*row.shape]
            x = self._add(nodes, "permute", [*shape[:dim], len(refs), *shape[dim:]], row.dtype, x=x, dims=order)
            if node.op == "cat":
                width = shape[dim]
                shape[dim] = width * len(refs) if isinstance(width, int) else f"{len(refs)}*{width}"
                x = self._add(nodes, "reshape", shape, row.dtype, x=x)
            pieces.append(x)
        node.op, node.overload, node.args = "cat", "", {"tensors": pieces, "dim": dim}
