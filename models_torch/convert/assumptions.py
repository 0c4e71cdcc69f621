"""What torch.export assumes about free sizes while it traces, as conditions that a file can check."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from harness.errors import InputError
from harness.graph.guards import SIZE, Assumption, Guard, Term, term
from harness.model.factory import Factory
from models_torch import compat

# By the name of sympy's or torch's class.
_FUNCTIONS = {
    **{"Add": "add", "Mul": "multiply", "Pow": "power", "PowByNatural": "power", "Max": "maximum", "Min": "minimum"},
    **{"FloorDiv": "floor_divide", "CleanDiv": "floor_divide", "Mod": "mod", "PythonMod": "mod", "Abs": "abs"},
    **{"IntTrueDiv": "divide", "FloatTrueDiv": "divide", "FloorToInt": "floor", "CeilToInt": "ceil"},
    **{"TruncToInt": "trunc", "RoundToInt": "round", "floor": "floor", "ceiling": "ceil"},
    **{"Equality": "equal", "Unequality": "not_equal", "StrictLessThan": "less", "LessThan": "less_equal"},
    **{"StrictGreaterThan": "greater", "GreaterThan": "greater_equal"},
    **{"And": "logical_and", "Or": "logical_or", "Not": "logical_not"},
}
_NO_CHANGE = ("ToFloat", "Identity")
_LARGEST_SIZE = 2**31 - 1


class _Inexpressible(Exception):
    """A condition has a function that a guard cannot compute."""


class AssumptionLog:
    """Follows one trace, and notes for each assumption which line made it, and whether a branch or an op did."""

    def __init__(self, factory: Factory) -> None:
        self.factory = factory
        self.symbols: dict[Any, Term] = {}
        self.any_size: torch.SymInt | None = None
        self._origins: list[tuple[bool, str | None]] = []

    def start(self, inputs: Mapping[str, torch.Tensor]) -> None:
        """Note the symbol of each free size of these traced inputs."""
        for name, x in inputs.items():
            for axis, size in enumerate(x.shape):
                if isinstance(size, torch.SymInt):
                    self.symbols[compat.size_expression(size)] = term(SIZE, name, axis)
                    self.any_size = size
        self.note_new(is_branch=False, line=None)

    def note_new(self, is_branch: bool, line: str | None) -> None:
        """Say where the assumptions since the last call of this come from."""
        if self.any_size is not None:
            self._origins += [(is_branch, line)] * (compat.branch_count(self.any_size) - len(self._origins))

    def assumptions(self) -> list[Assumption]:
        """Return those that are about the inputs' sizes alone."""
        if self.any_size is None:
            return []
        found: dict[Term, Assumption] = {}
        for number, (assumed, frame) in enumerate(compat.size_assumptions(self.any_size)):
            is_branch, line = self._origins[number] if number < len(self._origins) else (False, None)
            if is_branch and frame:
                line = self.factory.line(frame.filename, frame.lineno or 0)
            reason = f"{'a branch' if is_branch else 'an op'} was captured for other sizes"
            condition = self.condition(~assumed)
            if condition is None and is_branch and self._is_about_inputs(assumed):
                raise InputError(
                    f"The model branches on a free size in a way that no file can check, at {line}. "
                    "Remove the branch, or leave that axis out of --dynamic."
                )
            if condition is not None and (is_branch or condition not in found):
                found[condition] = Assumption(Guard(condition, f"{reason}, at {line}" if line else reason), is_branch)
        return list(found.values())

    def condition(self, expression: Any) -> Term | None:
        """Return a sympy condition as a term, or None if it cannot be one."""
        try:
            return self._term(expression) if self._is_about_inputs(expression) else None
        except _Inexpressible:
            return None

    def _is_about_inputs(self, expression: Any) -> bool:
        is_reachable = all(abs(atom) <= _LARGEST_SIZE for atom in expression.atoms() if atom.is_Number)
        return bool(expression.free_symbols) and expression.free_symbols <= self.symbols.keys() and is_reachable

    def _term(self, expression: Any) -> Any:
        if expression.is_Symbol:
            return self.symbols[expression]
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        kind = type(expression).__name__
        operands = [self._term(operand) for operand in expression.args]
        if kind in _NO_CHANGE:
            return operands[0]
        if kind not in _FUNCTIONS:
            raise _Inexpressible
        function = functools.partial(term, _FUNCTIONS[kind])
        return function(*operands) if len(operands) == 1 else functools.reduce(function, operands)
