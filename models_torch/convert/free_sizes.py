"""Reading what torch.export knows and assumes about the sizes of free axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram

from harness.graph.ir import Dim
from models_torch import compat

_SIZES_TRIED = range(2, 2050)
_MOST_DOUBTS = 6
# An expression that has one value at all these sizes is taken to be that number.
_PROBE_SIZES = (*range(2, 70), 1009, 100_003, 10_000_019)
_UNBOUNDED = 2**20


def dim_of(size: Any) -> Dim:
    """Return a size as a number, or as the text of its expression if it is free."""
    if isinstance(size, torch.SymInt):
        return _number_or_text(compat.size_expression(size))
    return size if isinstance(size, int) else str(size)


@functools.cache
def _number_or_text(expression: Any) -> Dim:
    # torch keeps some sizes as expressions that have one value only, such as that of `-1` after padding.
    evaluate = _compiled(expression)
    symbols = [str(symbol) for symbol in expression.free_symbols]
    values = set()
    for size in _PROBE_SIZES:
        values.add(evaluate({symbol: factor * size for factor, symbol in enumerate(symbols, 1)}))
    if len(values) == 1 and None not in values:
        return int(values.pop())
    return str(expression)


def limits_of(size: Any, exported: ExportedProgram) -> list[int | None]:
    """Return the least and the greatest size at which the graph holds. They are 0 and None if nothing limits it."""
    limits = None
    if isinstance(size, torch.SymInt):
        limits = exported.range_constraints.get(compat.size_expression(size))
    if not limits:
        return [0, None]
    least = int(limits.lower) if limits.lower > 2 else 0  # torch assumes 2 of every free axis, without need
    greatest = int(limits.upper) if limits.upper < _UNBOUNDED else None
    return [least, greatest]


def doubtful_sizes(size: Any, exported: ExportedProgram) -> list[int]:
    """Return sizes within the limits at which an assumption of the capture fails, as after `if length % 16:`.

    Most are harmless, such as those about memory layout. Only running the files at such a size can tell.
    """
    if not isinstance(size, torch.SymInt):
        return []
    symbol = compat.size_expression(size)
    if not symbol.is_symbol:
        return []
    name = str(symbol)
    examples = compat.example_sizes(size)
    least, greatest = limits_of(size, exported)
    candidates = [other for other in _SIZES_TRIED if (least or 0) <= other <= (greatest or math.inf)]
    candidates.sort(key=lambda other: abs(other - examples[name]))
    found = set()
    for assumption in compat.size_assumptions(size):
        if symbol not in assumption.free_symbols:
            continue
        holds = _compiled(assumption)
        nearest = next((other for other in candidates if holds(examples | {name: other}) is False), None)
        if nearest is not None:
            found.add(nearest)
    return sorted(found)[:_MOST_DOUBTS]


def _compiled(expression: Any) -> Callable[[dict[str, int]], Any]:
    """Return a function that gives the expression's value at named sizes, or None where it has none.

    sympy's own substitution is too slow for thousands of sizes.
    """
    code = compile(compat.python_source(expression), "<size>", "eval")

    def evaluate(sizes: dict[str, int]) -> Any:
        try:
            return eval(code, {"math": math, "torch": torch}, sizes)
        except (ArithmeticError, NameError):
            return None

    return evaluate
