"""What torch.export knows and assumes about the sizes of free axes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._sympy.printers import PythonPrinter

from harness.graph.ir import Dim

_SIZES_TRIED, _MOST_DOUBTS = range(2, 2050), 6
_FAR_APART = (*range(2, 70), 1009, 100_003, 10_000_019)


def dim_of(size: Any) -> Dim:
    """torch keeps some sizes as expressions that have one value only, such as that of `-1` after padding."""
    if not isinstance(size, torch.SymInt):
        return size if isinstance(size, int) else str(size)
    return _simplified(size.node.expr)


@functools.cache
def _simplified(expression: Any) -> Dim:
    evaluate, symbols = _evaluator(expression), list(enumerate(expression.free_symbols, 1))
    values = {evaluate({str(symbol): at * size for at, symbol in symbols}) for size in _FAR_APART}
    return int(*values) if len(values) == 1 and None not in values else str(expression)


def limits_of(size: Any, exported: ExportedProgram) -> list[int | None]:
    """Outside these sizes the graph does not hold. torch assumes 2 of every free axis, without need."""
    limits = exported.range_constraints.get(size.node.expr) if isinstance(size, torch.SymInt) else None
    if not limits:
        return [0, None]
    return [int(limits.lower) if limits.lower > 2 else 0, int(limits.upper) if limits.upper < 2**20 else None]


def doubtful_sizes(size: Any, exported: ExportedProgram) -> list[int]:
    """Sizes within the limits at which an assumption of the capture fails, as after `if length % 16:`.

    Most are harmless, such as those about memory layout. Only running the files at such a size can tell.
    """
    if not isinstance(size, torch.SymInt) or not size.node.expr.is_symbol:
        return []
    shapes, symbol = size.node.shape_env, size.node.expr
    assumptions = {shapes.replace(guard.expr) for guard in shapes.guards}
    assumptions |= {
        shapes.replace(each.expr) for asserts in shapes.deferred_runtime_asserts.values() for each in asserts
    }
    examples = {str(each): int(value) for each, value in _example_values(shapes).items()}
    least, most = limits_of(size, exported)
    tried = [other for other in _SIZES_TRIED if (least or 0) <= other <= (most or math.inf)]
    tried.sort(key=lambda other: abs(other - examples[str(symbol)]))
    found = set()
    for holds in (_evaluator(each) for each in assumptions if symbol in each.free_symbols):
        found.add(next((other for other in tried if holds(examples | {str(symbol): other}) is False), 0))
    return sorted(found - {0})[:_MOST_DOUBTS]


def _example_values(shapes: Any) -> Any:
    return getattr(shapes, "backed_var_to_val", None) or shapes.var_to_val  # the latter is its name in older torch


def _evaluator(expression: Any) -> Callable[[dict[str, int]], Any]:
    """sympy's own substitution is too slow for thousands of sizes. It gives None where there is no value."""
    code = compile(PythonPrinter().doprint(expression), "<size>", "eval")

    def evaluate(sizes: dict[str, int]) -> Any:
        try:
            return eval(code, {"math": math, "torch": torch}, sizes)
        except (ArithmeticError, NameError):
            return None

    return evaluate
