"""Finding the runs of nodes that a Python loop has left in a captured graph."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from harness.graph.ir import SOURCES, Graph, Node, Ref

MIN_STEPS = 5
_PERIODS_TRIED, _STARTS_TRIED = 50, 24

Steps = list[list[Node]]


@dataclass(frozen=True)
class Repeat:
    """`count` alike steps of `size` nodes, at the start of `nodes`."""

    nodes: list[Node]
    kinds: list[int]
    """Equal for nodes from the same line, with the same op and weights."""
    size: int
    count: int

    @property
    def is_recurrence(self) -> bool:
        """Unlike a few alike operations on one line, or a loop over attention heads."""
        _, second, third, *_ = self._steps(0)
        earlier = {node.name for node in second}
        feeds_on = any(ref.node in earlier for node in third for ref in node.refs())
        return feeds_on and self.size > 1 and self.count >= 2 * MIN_STEPS

    def readings(self) -> Iterator[Steps]:
        """The ways to cut it into steps, likeliest first. A run is often noticed in the middle of its first step."""
        for start in range(min(self.size, _STARTS_TRIED)):
            steps = self._steps(start)
            if last := self._last_step(steps, start):
                steps.append(last)
            # The first step often differs, as when a sum starts from a plain 0; or the last does.
            yield from (steps, steps[1:], steps[:-1], steps[1:-1])

    def _steps(self, start: int) -> Steps:
        end = start + self.size * _count(self.kinds, start, self.size)
        return [self.nodes[at : at + self.size] for at in range(start, end, self.size)]

    def _last_step(self, steps: Steps, start: int) -> list[Node] | None:
        """torch.export drops what no later step reads from the last one. Copies from the step before fill its gaps."""
        following, last, copies = start + self.size * len(steps), [], []
        for kind, before in zip(self.kinds[start:], steps[-1], strict=False):
            if self.kinds[following : following + 1] == [kind]:
                last.append(self.nodes[following])
                following += 1
            else:
                copies.append(dataclasses.replace(before, name=f"{before.name}_next"))
                last.append(copies[-1])
        if 2 * len(copies) >= self.size:
            return None
        pairs = zip([*steps[-2], *steps[-1]], [*steps[-1], *last], strict=True)
        successors = {node.name: later.name for node, later in pairs}
        for node in copies:
            node.redirect(lambda ref: Ref(successors.get(ref.node, ref.node), ref.index))
        return last


def repeats(graph: Graph) -> Iterator[Repeat]:
    """What occurs only a few times is no part of any."""
    parameters = {node.name for node in graph.nodes if node.op == "parameter"}
    keys = [
        (node.op, node.module, node.source, *(ref for ref in node.refs() if ref.node in parameters))
        for node in graph.nodes
    ]
    counts, numbers = Counter(keys), {key: number for number, key in enumerate(keys)}
    common = [at for at, key in enumerate(keys) if counts[key] >= MIN_STEPS and key[0] not in (*SOURCES, "loop")]
    nodes, kinds = [graph.nodes[at] for at in common], [numbers[keys[at]] for at in common]
    start = 0
    while start < len(kinds):
        size, count = _longest_run(kinds, start)
        if count > 1:
            yield Repeat(nodes[start:], kinds[start:], size, count)
        start += size * count


def _longest_run(kinds: list[int], start: int) -> tuple[int, int]:
    """Its size and count, or (1, 1)."""
    longest = (len(kinds) - start) // MIN_STEPS
    sizes = (size for size in range(1, longest + 1) if kinds[start + size] == kinds[start])
    runs = [(size, _count(kinds, start, size)) for size in itertools.islice(sizes, _PERIODS_TRIED)]
    return max((run for run in runs if run[1] >= MIN_STEPS), key=lambda run: run[0] * run[1], default=(1, 1))


def _count(kinds: list[int], start: int, size: int) -> int:
    step, count = kinds[start : start + size], 1
    while kinds[start + count * size : start + (count + 1) * size] == step:
        count += 1
    return count
