"""Slices such as `x[:, :100]` and `x[:, -50:]` along a free axis, captured so that they hold at every length.

torch.export would assume that the axis stays on the example's side of the bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from models_torch import compat

_LEAST_BOUND = 3


class Cut(NamedTuple):
    """A slice that shortens the example, and so gives it a fixed length."""

    line: str | None
    length: int


@dataclass
class FreeSlices:
    """Rewrites the bounds of slices during one trace."""

    freed: frozenset[Cut] = frozenset()
    """The cuts that are rewritten too. A later layer may need the fixed length, so no other is."""
    fixed: dict[Cut, Any] = field(default_factory=dict)
    """The cuts that were left as they are, each with the sympy condition under which the axis is too short for it."""

    def rewritten(self, x: Tensor, index: Any, line: str | None) -> Any:
        """Return an index that selects the same of `x`."""
        items = list(index) if isinstance(index, tuple) else [index]
        if not any(isinstance(item, slice) for item in items):
            return index
        for at, axis in enumerate(_axes_of(items, x.dim())):
            if isinstance(items[at], slice) and axis < x.dim() and isinstance(x.shape[axis], torch.SymInt):
                items[at] = self._bounded(items[at], x.shape[axis], line)
        return tuple(items)

    def _bounded(self, part: slice, size: Any, line: str | None) -> slice:
        if type(part.stop) is int and part.stop >= _LEAST_BOUND and self._is_freed(Cut(line, part.stop), size):
            return slice(part.start, torch.sym_min(part.stop, size), part.step)
        if type(part.start) is int and part.start <= -_LEAST_BOUND and self._is_freed(Cut(line, -part.start), size):
            return slice(size - torch.sym_min(-part.start, size), part.stop, part.step)
        return part

    def _is_freed(self, cut: Cut, size: torch.SymInt) -> bool:
        example = compat.example_size(size)
        if example is None or compat.size_expression(size).is_number:
            return False
        if example < cut.length or cut in self.freed:
            return True
        self.fixed[cut] = compat.size_expression(size) < cut.length
        return False


def _axes_of(items: list[Any], rank: int) -> Iterator[int]:
    """Yield the first axis that each item of an index applies to."""
    widths = [_width(item) for item in items]
    axis = 0
    for item, width in zip(items, widths, strict=True):
        yield axis
        axis += rank - sum(widths) if item is Ellipsis else width


def _width(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype == torch.bool:
        return item.dim()
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1
