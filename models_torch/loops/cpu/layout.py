"""Planning a CPU kernel: which values are computed together in one pass over their rows, and where the rest lie."""

from collections import defaultdict
from typing import NamedTuple

from harness.loops.step import ELEMENTWISE, REDUCTIONS, Step

CHEAP = ("number", "vector")
"""The ops that a pass computes for itself, rather than load them."""
_IN_PASSES = (*ELEMENTWISE, *REDUCTIONS)


class Place(NamedTuple):
    """Where a value's first row lies on the tape."""

    row: int
    in_slot: bool
    """Whether it counts from the present frame's slot. Slots keep the factors of weight gradients for a few frames."""

    def __str__(self) -> str:
        return f"slot + {self.row}" if self.in_slot else str(self.row)

    def moved(self, rows: int) -> "Place":
        return Place(self.row + rows, self.in_slot)


class Layout:
    """The order of a step's work, and the places of its values."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.groups = self._grouped()
        """The values in the order of their computation. Each group is one pass, or else a single value."""
        self.stored = self._stored()
        self._homes: dict[int, tuple[int, int]] = {}
        """By value that lies inside another one: that value, and the row within it."""
        self.copied: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        """By join: the source, its first row, the count and the row in the join, of each piece that must be copied."""
        for value in step.having("join"):
            self._nest(value)
        self.rows = {False: 0, True: 0}
        """How many rows lie outside the slots, and in one."""
        self._places: dict[int, Place] = {}
        factors = {self._root(value)[0] for total in step.totals if total.columns is not None for value in total.args}
        for value in sorted(self.stored - self._homes.keys()):
            self._places[value] = self.reserve(step.width(value), value in factors)

    def reserve(self, count: int, in_slot: bool = False) -> Place:
        self.rows[in_slot] += count
        return Place(self.rows[in_slot] - count, in_slot)

    def place(self, value: int) -> Place:
        root, row = self._root(value)
        return self._places[root].moved(row)

    def _root(self, value: int) -> tuple[int, int]:
        row = 0
        while value in self._homes:
            value, inside = self._homes[value]
            row += inside
        return value, row

    def pass_width(self, value: int) -> int | None:
        """Return the number of rows of the pass that computes a value, or None if it needs no pass."""
        node = self.step.nodes[value]
        if node.op in REDUCTIONS:
            return self.step.width(node.args[0])
        return node.width if node.op in (*ELEMENTWISE, *CHEAP) else None

    def _shares_pass(self, arg: int, reader: int) -> bool:
        """Return whether a value can be handed to its reader in a register."""
        nodes = self.step.nodes
        is_alike = self.pass_width(arg) == self.pass_width(reader)
        return nodes[arg].op in ELEMENTWISE and nodes[reader].op in _IN_PASSES and is_alike

    def _grouped(self) -> list[list[int]]:
        """Put each value as late as its readers allow, which leaves the fewest to be stored."""
        step = self.step
        lateness = dict.fromkeys(range(len(step.nodes)), 0)
        is_read = {arg for node in step.nodes for arg in node.args}
        for value in reversed(range(len(step.nodes))):
            for arg in step.nodes[value].args:
                wanted = lateness[value] - (0 if self._shares_pass(arg, value) else 1)
                lateness[arg] = min(lateness[arg], wanted)
        groups: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for value in range(len(step.nodes)):
            width = self.pass_width(value)
            is_cheap = step.nodes[value].op in CHEAP and value in is_read
            groups[lateness[value], -1 - value if width is None or is_cheap else width].append(value)
        return [groups[key] for key in sorted(groups)]

    def _stored(self) -> set[int]:
        step = self.step
        group_of = {value: at for at, group in enumerate(self.groups) for value in group}
        stored = {*step.next_states, *step.outputs, *step.kept}
        stored.update(value for total in step.totals if total.columns is not None for value in total.args)
        for value, node in enumerate(step.nodes):
            if node.op not in (*ELEMENTWISE, *CHEAP):
                stored.add(value)
            for arg in node.args:
                is_computed_again = step.nodes[arg].op in CHEAP and node.op in _IN_PASSES
                if group_of[arg] != group_of[value] and not is_computed_again:
                    stored.add(arg)
        return stored

    def _nest(self, join: int) -> None:
        """Let a slice be a part of its source, and have the pieces of a join computed right in their places."""
        node = self.step.nodes[join]
        if len(node.args) == 1:
            self._homes[join] = node.args[0], node.data[0][0]
            return
        row = 0
        for source, (start, stop) in zip(node.args, node.data, strict=True):
            if stop - start == self.step.width(source) and source not in self._homes:
                self._homes[source] = join, row
            else:
                self.copied[join].append((source, start, stop - start, row))
            row += stop - start
