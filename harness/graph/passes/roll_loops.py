"""The pass that replaces the repeated steps of a Python loop with one `loop` node.

`repeats` finds the steps, and `loop_step` works out the loop's body. This file puts the loop into the graph.
"""

import itertools
from typing import NamedTuple

from harness.graph.editing import define_at_first_use
from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.loop_step import LoopStep, NotRollable
from harness.graph.repeats import Repeat, find_repeats

_FEWEST_ROWS_SLICED = 3


class Rolled(NamedTuple):
    """The outcome of rolling a graph."""

    loops: int
    problem: str | None
    """Why the largest repeat that is left could not be rolled."""


def roll_loops(graph: Graph, recurrences_only: bool = False) -> Rolled:
    """Roll every repeat that can be rolled. With `recurrences_only`, leave those that carry no state."""
    loops = 0
    while True:
        step, problem = _next_loop(graph, f"loop{loops}", recurrences_only)
        if step is None:
            return Rolled(loops, problem)
        _Insertion(graph, step).insert()
        loops += 1


def _next_loop(graph: Graph, name: str, recurrences_only: bool) -> tuple[LoopStep | None, str | None]:
    """Return the step of the first repeat that can be rolled, or else why the largest repeat cannot."""
    problems = []
    for repeat in find_repeats(graph):
        if recurrences_only and not repeat.is_recurrence:
            continue
        try:
            return _step_of(graph, repeat, name), None
        except NotRollable as problem:
            problems.append((repeat.size * repeat.count, str(problem)))
    return None, max(problems)[1] if problems else None


def _step_of(graph: Graph, repeat: Repeat, name: str) -> LoopStep:
    """Return the step for the first way to cut the repeat that works, or raise the problem of the likeliest way."""
    specs = graph.specs()
    problems = []
    for steps in repeat.cuts():
        last_step_specs = Graph(steps[-1], {}).specs()  # it may hold copies, which are not in the graph
        try:
            return LoopStep(graph, specs | last_step_specs, steps, name)
        except NotRollable as problem:
            problems.append(problem)
    raise problems[0]


class _Insertion:
    """Replaces the unrolled steps with their loop, and lets the later nodes read the loop's outputs."""

    def __init__(self, graph: Graph, step: LoopStep) -> None:
        self.graph = graph
        self.step = step
        self.collected: list[Ref] = []
        """The values of the body that the loop keeps from every step."""

    def insert(self) -> None:
        graph, step = self.graph, self.step
        loop = Node(step.name, "loop", {}, [], source=step.first_node.source)
        earlier: list[Node] = []
        later: list[Node] = []
        for node in graph.nodes:
            if node.name in step.after:
                if node.op in ("stack", "cat"):
                    self._rewrite_join(node, later)
                later.append(node)
            elif node.name not in step.positions:
                earlier.append(node)
        graph.nodes = [*earlier, *step.before, loop, *later]
        self._read_final_values()
        define_at_first_use(graph, self._select_of_one_step)
        self._complete(loop)

    def _read_final_values(self) -> None:
        """Let readers take a carried value from the loop's final state, if they read only its last step."""
        step = self.step
        read = [ref for ref in self.graph.refs() if step.contains(ref)]
        read_earlier = {step.in_body(ref) for ref in read if step.step_of(ref) < step.count - 1}
        finals = {
            carried.updated: Ref(step.name, index)
            for index, carried in enumerate(step.carried)
            if carried.updated not in read_earlier
        }
        self.graph.redirect(lambda ref: finals.get(step.in_body(ref), ref) if step.contains(ref) else ref)

    def _select_of_one_step(self, ref: Ref) -> Node | None:
        """Return a node that takes one step's value from what the loop collects, if the reference is to a step."""
        step = self.step
        if not step.contains(ref):
            return None
        x = self._collect(ref)
        args = {"x": x, "dim": 0, "index": step.step_of(ref)}
        # A source of its own keeps the selects of different values from being found as one repeat.
        return Node(step.new_name(), "select", args, [step.specs[ref]], source=str(x))

    def _collect(self, ref: Ref) -> Ref:
        """Return the loop's output that holds this value of every step, and add that output if it is new."""
        inner = self.step.in_body(ref)
        if inner not in self.collected:
            self.collected.append(inner)
        return Ref(self.step.name, len(self.step.carried) + self.collected.index(inner))

    def _complete(self, loop: Node) -> None:
        """Give the loop its body, arguments and outputs, now that all collected values are known."""
        step = self.step
        updated = [carried.updated for carried in step.carried]
        nodes = [*step.frames.values(), *step.carried.values(), *step.body]
        loop.body = Graph(nodes, {str(index): ref for index, ref in enumerate([*updated, *self.collected])})
        initial = [carried.initial for carried in step.carried]
        loop.args = {"count": step.count, "sequences": list(step.frames), "initial": initial}
        specs = loop.body.specs()
        loop.outputs = [specs[ref] for ref in updated]
        loop.outputs += [Spec((step.count, *specs[ref].shape), specs[ref].dtype) for ref in self.collected]

    def _rewrite_join(self, join: Node, nodes: list[Node]) -> None:
        """Turn a `stack` or `cat` of the steps' results into a `cat` that reads what the loop collects in one piece.

        The new nodes that it needs are appended to `nodes`.
        """
        step = self.step
        dim = join.args["dim"] % len(join.outputs[0].shape)
        pieces: list[Ref] = []

        def body_value(ref: Ref) -> Ref | None:
            return step.in_body(ref) if step.contains(ref) else None

        for inner, group in itertools.groupby(join.args["tensors"], body_value):
            refs = list(group)
            if inner and _are_consecutive([step.step_of(ref) for ref in refs]):
                pieces.append(self._joined_steps(refs, join.op, dim, nodes))
            elif join.op == "cat":
                pieces += refs
            else:
                pieces += [self._with_new_axis(ref, dim, nodes) for ref in refs]
        join.op = "cat"
        join.overload = ""
        join.args = {"tensors": pieces, "dim": dim}

    def _joined_steps(self, refs: list[Ref], op: str, dim: int, nodes: list[Node]) -> Ref:
        """Return the `stack` or `cat` along `dim` of one value of consecutive steps."""
        step = self.step
        row = step.specs[refs[0]]
        count = len(refs)
        rows = step.take_rows(nodes, self._collect(refs[0]), row, [step.step_of(ref) for ref in refs])
        order = [*range(1, dim + 1), 0, *range(dim + 1, len(row.shape) + 1)]
        stacked_shape = [*row.shape[:dim], count, *row.shape[dim:]]
        stacked = step.add_node(nodes, "permute", stacked_shape, row.dtype, x=rows, dims=order)
        if op == "stack":
            return stacked
        shape = list(row.shape)
        width = shape[dim]
        shape[dim] = width * count if isinstance(width, int) else f"{count}*{width}"
        return step.add_node(nodes, "reshape", shape, row.dtype, x=stacked)

    def _with_new_axis(self, ref: Ref, dim: int, nodes: list[Node]) -> Ref:
        spec = self.step.specs[ref]
        return self.step.add_node(nodes, "reshape", [*spec.shape[:dim], 1, *spec.shape[dim:]], spec.dtype, x=ref)


def _are_consecutive(steps: list[int]) -> bool:
    """Return whether the steps count up or down by one, and are enough to be worth one slice."""
    differences = {second - first for first, second in itertools.pairwise(steps)}
    return len(steps) >= _FEWEST_ROWS_SLICED and differences in ({1}, {-1})
