"""Telling the sizes that are free from those that torch.export only writes as if they were."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from harness.graph.ir import Dim
from models_torch import compat

# An expression that has one value at all these sizes is taken to be that number.
_PROBE_SIZES = (*range(2, 70), 1009, 100_003, 10_000_019)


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
    values.discard(None)  # at a size that the model refuses, a division may be by 0
    if len(values) == 1:
        return int(values.pop())
    return str(expression)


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
