"""`Step`: one step of a recurrent loop, as a program that acts on each sequence of the batch alone.

A value is a vector of `width` numbers for each sequence, and is named by the position of the node that computes it.
The backward pass of a loop is a loop too, so whatever can run a `Step` can also train it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.errors import Unavailable

FUNCTIONS = ("tanh", "sigmoid", "exp", "expm1", "log", "log1p", "sqrt", "erf", "sin", "cos", "floor", "round")
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
COMPARISONS = {"less": "<", "less_equal": "<="}
"""They give 1 or 0."""
ELEMENTWISE = (*FUNCTIONS, *OPERATORS, *COMPARISONS, "where", "stop_gradient")
"""An operand of width 1 is broadcast."""
REDUCTIONS = ("sum", "largest")
"""They give a width of 1. `largest` passes no gradient."""


class NotCovered(Unavailable):
    """A step does something that a `Step` cannot say, or that a kernel cannot do. The message names it."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(f"{reason}, at {place}" if place else reason)
        self.reason = reason
        self.place = place
        """The user's line, if it is known."""

    def explained(self, consequence: str, cure: str = "") -> "NotCovered":
        """Return the error in whole sentences."""
        return NotCovered(f"{consequence}: {self}. {cure}".strip())


class Block(NamedTuple):
    """The columns from `start` to `stop` of a weight matrix, which is (outputs, inputs)."""

    weight: int
    start: int
    stop: int
    transposed: bool = False


class Node(NamedTuple):
    """One op. Besides those above, these are the ops and their `data`:

    - `frame`, `state`, `kept`, `vector`: the position of that input. A vector is one of the weights.
    - `number`: its value.
    - `dense`: the `Block` that multiplies the argument.
    - `join`: for each argument, the (start, stop) of the part that is laid end to end with the others.
    - `nearest`: the weight whose row nearest to the argument is the result. It passes no gradient.
    """

    op: str
    args: tuple[int, ...]
    width: int
    data: Any = None


class Total(NamedTuple):
    """A weight's gradient: the sum over all frames and sequences of `rows`, or of its outer product with `columns`."""

    weight: int
    rows: int
    columns: int | None = None
    start: int = 0
    """The weight's column at which the product belongs."""

    @property
    def args(self) -> tuple[int, ...]:
        return (self.rows,) if self.columns is None else (self.rows, self.columns)


@dataclass(frozen=True)
class Step:
    """The nodes of a step, each after those that it reads, and what the loop does with their values."""

    nodes: tuple[Node, ...]
    weight_shapes: tuple[tuple[int, ...], ...]
    next_states: tuple[int, ...]
    outputs: tuple[int, ...]
    kept: tuple[int, ...] = ()
    """What the backward pass reads again. It is stored in whatever layout suits the code that runs both."""
    kept_widths: tuple[int, ...] = ()
    """Of all that the forward step keeps. Its backward step has them too."""
    totals: tuple[Total, ...] = ()
    is_reversed: bool = False
    """Whether the loop starts at the last frame."""

    def width(self, value: int) -> int:
        return self.nodes[value].width

    def results(self) -> list[int]:
        """Return every value that leaves the step."""
        summed = [value for total in self.totals for value in total.args]
        return [*self.next_states, *self.outputs, *self.kept, *summed]

    def having(self, *ops: str) -> list[int]:
        """Return the values that these ops compute."""
        return [value for value, node in enumerate(self.nodes) if node.op in ops]

    def ancestors(self, values: Iterable[int]) -> set[int]:
        """Return these values and all that they are computed from."""
        found = set(values)
        for value in reversed(range(len(self.nodes))):
            if value in found:
                found.update(self.nodes[value].args)
        return found

    def descendants(self, values: Iterable[int]) -> set[int]:
        """Return these values and all that are computed from them."""
        found = set(values)
        for value, node in enumerate(self.nodes):
            if not found.isdisjoint(node.args):
                found.add(value)
        return found

    def total_shape(self, total: Total) -> tuple[int, ...]:
        return tuple(map(self.width, total.args))

    def check_layer_sizes(self, most: int) -> None:
        """Raise if a dense layer has more weights than a kernel gains on."""
        for value in self.having("dense"):
            outputs, inputs = self.weight_shapes[self.nodes[value].data.weight]
            if outputs * inputs > most:
                raise NotCovered(
                    f"a dense layer of {inputs} inputs and {outputs} outputs is too large to gain; "
                    f"it may have {most:,} weights"
                )


class Inputs(NamedTuple):
    """The tensors that a loop reads."""

    frames: list[Any]
    """Each is (time, batch, width)."""
    states: list[Any]
    """Each is (batch, width). There is at least one."""
    weights: list[Any]
    length: Any
    kept: Any = None


class Results(NamedTuple):
    """The tensors that a loop gives, in the layouts of `Inputs`."""

    states: list[Any]
    outputs: list[Any]
    totals: list[Any]
    kept: Any = None
