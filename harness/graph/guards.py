"""Guards: conditions on a model's inputs under which its files raise an error, since they would answer wrongly.

A condition is a tree of functions that NumPy and `keras.ops` both have, so the harness and the file work it out alike.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.workloads.signatures import Tensors

SIZE = "size"
"""The function whose operands are an input's name and an axis."""
VALUES = "values"
"""The function whose operand is an input's name."""

SYMBOLS = {
    **{"add": "+", "multiply": "*", "floor_divide": "//", "divide": "/", "mod": "%", "power": "**"},
    **{"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"logical_and": "and", "logical_or": "or"},
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@dataclass(frozen=True)
class Term:
    """A function of terms and numbers."""

    function: str
    operands: tuple[Any, ...]

    def evaluate(self, library: Any, read: Callable[["Term"], Any]) -> Any:
        """Return its value, computed with the library's functions. `read` gives each `SIZE` and `VALUES`."""
        if self.function in (SIZE, VALUES):
            return read(self)
        operands = [each.evaluate(library, read) if isinstance(each, Term) else each for each in self.operands]
        return getattr(library, self.function)(*operands)

    def walk(self) -> Iterator[Any]:
        """Yield this term, and all terms and operands in it."""
        yield self
        for operand in self.operands:
            yield from operand.walk() if isinstance(operand, Term) else [operand]

    def __str__(self) -> str:
        if self.function == SIZE:
            return "{}.shape[{}]".format(*self.operands)
        if self.function == VALUES:
            return str(self.operands[0])
        if self.function not in SYMBOLS:
            return f"{self.function}({', '.join(map(str, self.operands))})"
        return f" {SYMBOLS[self.function]} ".join(map(self._operand_text, self.operands))

    def _operand_text(self, operand: Any) -> str:
        if isinstance(operand, float):
            return f"{operand:g}"
        is_infix = isinstance(operand, Term) and operand.function in SYMBOLS
        return f"({operand})" if is_infix and self.function not in _COMPARISONS else str(operand)


def term(function: str, *operands: Any) -> Term:
    return Term(function, operands)


@dataclass(frozen=True)
class Guard:
    """It refuses the inputs for which its condition is true."""

    condition: Term
    reason: str

    def refuses(self, inputs: Tensors) -> bool:
        def read(leaf: Term) -> Any:
            x = inputs[leaf.operands[0]]
            return x.shape[leaf.operands[1]] if leaf.function == SIZE else x.astype(np.float32)

        with np.errstate(all="ignore"):
            return bool(self.condition.evaluate(np, read))


@dataclass(frozen=True)
class Assumption:
    """Something about the sizes of the inputs that the capture took for granted. Its guard refuses all others."""

    guard: Guard
    is_branch: bool
    """Whether the model's own code has asked. Most others are about memory layout, and do not change a result."""
