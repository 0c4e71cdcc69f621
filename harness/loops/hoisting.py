"""Finding the work of a step that need not go frame by frame."""

import functools
import itertools
import operator
from typing import NamedTuple

from harness.loops.builder import Builder, Value, rebuilt
from harness.loops.step import Block, Step


class Stages(NamedTuple):
    """The values of a step, by when they can be computed."""

    before: list[int]
    """They do not depend on the state."""
    inside: list[int]
    """They lead from the state to the next one. The states themselves are among them."""
    after: list[int]
    """They depend on the state, but no state depends on them."""
    collected: list[int]
    """Those of `inside` that are needed for every frame afterwards."""


@functools.cache
def stages_of(step: Step) -> Stages:
    states = step.having("state")
    stateful = step.descendants(states)
    inside = stateful & step.ancestors([*step.next_states, *states])
    after = sorted(stateful - inside)
    read_later = {*step.results()[len(states) :], *(arg for value in after for arg in step.nodes[value].args)}
    before = [value for value in range(len(step.nodes)) if value not in stateful]
    return Stages(before, sorted(inside), after, sorted(inside & read_later))


@functools.cache
def with_products_split(step: Step) -> Step:
    """Return a forward step in which a product with frames and states joined is one product with each.

    The frames' share can then be computed before the loop.
    """
    builder = Builder()
    values: list[Value] = []
    stateful = step.descendants(step.having("state"))
    for node in step.nodes:
        joined = step.nodes[node.args[0]] if node.op == "dense" else None
        if joined is None or joined.op != "join":
            values.append(builder.copy(node, values))
            continue
        products = []
        start = node.data.start
        pieces = zip(joined.args, joined.data, strict=True)
        for _, group in itertools.groupby(pieces, lambda piece: piece[0] in stateful):
            x = builder.pieces([(values[source], first, last) for source, (first, last) in group])
            products.append(x.times(Block(node.data.weight, start, start + x.width), node.width))
            start += x.width
        values.append(functools.reduce(operator.add, products))
    return rebuilt(step, builder, values)
