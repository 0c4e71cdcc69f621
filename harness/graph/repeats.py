"""Finding the repeated runs of nodes that a Python loop has left in a captured graph."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from harness.graph.ir import SOURCES, Graph, Node, Ref

MIN_STEPS = 5
_PERIODS_TRIED = 50
_STARTS_TRIED = 24

Steps = list[list[Node]]


@dataclass(frozen=True)
class Repeat:
    """A run of `count` alike steps of `size` nodes each, at the start of `nodes`."""

    nodes: list[Node]
    kinds: list[int]
    """A number for each node. It is equal for nodes from the same line, with the same op and weights."""
    size: int
    count: int

    @property
    def is_recurrence(self) -> bool:
        """Whether many steps each read the step before, unlike alike ops on one line or a loop over attention heads."""
        _, second, third, *_ = self._steps(0)
        in_second = {node.name for node in second}
        reads_step_before = any(ref.node in in_second for node in third for ref in node.refs())
        return reads_step_before and self.size > 1 and self.count >= 2 * MIN_STEPS

    def cuts(self) -> Iterator[Steps]:
        """Yield the ways to cut the run into steps, likeliest first.

        There are several, because a run is often noticed in the middle of its first step.
        """
        for start in range(min(self.size, _STARTS_TRIED)):
            steps = self._steps(start)
            if last := self._completed_last_step(steps, start):
                steps.append(last)
            # The first step often differs, as when a sum starts from a plain 0; or the last does.
            yield from (steps, steps[1:], steps[:-1], steps[1:-1])

    def _steps(self, start: int) -> Steps:
        end = start + self.size * _count_steps(self.kinds, start, self.size)
        return [self.nodes[at : at + self.size] for at in range(start, end, self.size)]

    def _completed_last_step(self, steps: Steps, start: int) -> list[Node] | None:
        """Return the partial step that follows `steps`, filled up with copies, or None if half or more is missing.

        torch.export drops from the last step whatever only a later step would read.
        """
        following = start + self.size * len(steps)
        last: list[Node] = []
        copies: list[Node] = []
        for kind, in_step_before in zip(self.kinds[start:], steps[-1], strict=False):
            if following < len(self.kinds) and self.kinds[following] == kind:
                last.append(self.nodes[following])
                following += 1
            else:
                copy = dataclasses.replace(in_step_before, name=f"{in_step_before.name}_next")
                copies.append(copy)
                last.append(copy)
        if 2 * len(copies) >= self.size:
            return None
        pairs = zip([*steps[-2], *steps[-1]], [*steps[-1], *last], strict=True)
        one_step_later = {node.name: later.name for node, later in pairs}
        for copy in copies:
            copy.redirect(lambda ref: Ref(one_step_later.get(ref.node, ref.node), ref.index))
        return last


def find_repeats(graph: Graph) -> Iterator[Repeat]:
    """Yield the graph's repeats in order. A kind of node that occurs only a few times is part of none."""
    nodes, kinds = _frequent_nodes(graph)
    start = 0
    while start < len(kinds):
        size, count = _longest_run(kinds, start)
        if count > 1:
            yield Repeat(nodes[start:], kinds[start:], size, count)
        start += size * count


def _frequent_nodes(graph: Graph) -> tuple[list[Node], list[int]]:
    """Return the nodes whose kind occurs often enough for a loop, and the number of each one's kind."""
    parameters = {node.name for node in graph.nodes if node.op == "parameter"}
    numbers: dict[Hashable, int] = {}

    def kind_of(node: Node) -> int:
        weights = [ref for ref in node.refs() if ref.node in parameters]
        return numbers.setdefault((node.op, node.module, node.source, *weights), len(numbers))

    nodes = [node for node in graph.nodes if node.op not in (*SOURCES, "loop")]
    kinds = [kind_of(node) for node in nodes]
    occurrences = Counter(kinds)
    frequent = [at for at, kind in enumerate(kinds) if occurrences[kind] >= MIN_STEPS]
    return [nodes[at] for at in frequent], [kinds[at] for at in frequent]


def _longest_run(kinds: list[int], start: int) -> tuple[int, int]:
    """Return the step size and step count of the longest repeat that begins at `start`, or (1, 1) if none does."""
    largest = (len(kinds) - start) // MIN_STEPS
    sizes = (size for size in range(1, largest + 1) if kinds[start + size] == kinds[start])
    best_size = best_count = 1
    for size in itertools.islice(sizes, _PERIODS_TRIED):
        count = _count_steps(kinds, start, size)
        if count >= MIN_STEPS and size * count > best_size * best_count:
            best_size, best_count = size, count
    return best_size, best_count


def _count_steps(kinds: list[int], start: int, size: int) -> int:
    """Return how often the `size` kinds at `start` occur in a row."""
    step = kinds[start : start + size]
    count = 1
    while kinds[start + count * size : start + (count + 1) * size] == step:
        count += 1
    return count
