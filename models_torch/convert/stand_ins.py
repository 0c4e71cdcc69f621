"""Replacing some torch functions with stand-ins while a model is captured.

torch.export would fix a recurrent layer's length, take attention apart, and forget dropout rates in inference mode.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from models_torch import compat
from models_torch.convert import packed_sequences
from models_torch.convert.assumptions import AssumptionLog
from models_torch.convert.attention import attention
from models_torch.convert.call_log import DROPOUTS
from models_torch.convert.fixed_masks import FixedMasks
from models_torch.convert.free_slices import Cut, FreeSlices
from models_torch.convert.losses import LOSSES
from models_torch.convert.norms import NORMS
from models_torch.convert.opaque_op import dropout_node
from models_torch.convert.read_values import READS, ReadValues
from models_torch.convert.recurrent import CELLS, RecurrentCall, recurrent
from models_torch.convert.rewrites import REWRITTEN
from models_torch.convert.whole_modules import WholeModules

_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **REWRITTEN,
    **NORMS,
    **LOSSES,
    compat.PACK_PADDED_SEQUENCE: packed_sequences.pack,
    compat.PAD_PACKED_SEQUENCE: packed_sequences.unpack,
}
_DOT_PRODUCT_ARGUMENTS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


@dataclass(frozen=True)
class Known:
    """What real runs of the model have shown, and a trace cannot see."""

    rates: Sequence[float]
    """The dropout rates of a `CallLog` in training mode, if that made the same calls."""
    masks: FixedMasks
    modules: WholeModules
    values: ReadValues | None = None
    freed_cuts: frozenset[Cut] = frozenset()


class StandIns(TorchFunctionMode):
    """Sends each torch call to its stand-in, if it has one, and marks the new nodes with the user's running `line`."""

    def __init__(self, known: Known, line: Callable[[], str | None], log: AssumptionLog, slices: FreeSlices) -> None:
        super().__init__()
        self.known = known
        self.rates = iter(known.rates)
        self.line = line
        self.log = log
        self.slices = slices
        self.graph = compat.graph_being_traced()
        self.zeros: list[Tensor] = []
        """The tensors that were made as zeros. A recurrent layer that starts from them needs no initial state."""
        self.converted_masks: list[tuple[Tensor, Tensor]] = []
        """Each float mask that torch has made from a boolean one, with that boolean one."""
        self.masking = packed_sequences.Masking()

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside the block, the stand-ins are in force."""
        with (
            self,
            compat.wrapping_mask_conversion(self._remembering_masks),
            compat.trusting_causal_hints(),
            self.masking.in_place(),
            self.known.modules.in_place(),
            _distributions_unchecked(),
        ):
            yield
        self.log.note_new(is_branch=True, line=None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.log.note_new(is_branch=True, line=None)
        result = self._call(func, args, kwargs or {})
        line = self.line()
        self.log.note_new(is_branch=False, line=line)
        mark_new_nodes(self.graph, line)
        return result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            x, index, *value = args
            return func(x, self.slices.rewritten(x, self.known.masks.as_places(index), self.line()), *value)
        if func in READS and self.known.values:
            return self.known.values.read(func, args[0], self.line())
        if func in DROPOUTS:
            rate = next(self.rates, kwargs["p"])
            return dropout_node(args[0], rate, DROPOUTS[func], one_axis=func is F.dropout1d)
        if func is F.scaled_dot_product_attention:
            named: Any = dict(zip(_DOT_PRODUCT_ARGUMENTS, args, strict=False)) | kwargs
            named["dropout_p"] = next(self.rates, named.get("dropout_p", 0.0))
            return func(**named)
        if func is F.multi_head_attention_forward:
            result = attention(args, kwargs, self._boolean_mask)
            if result is None:  # training mode keeps its dropout in the graph
                return func(*args, **kwargs | {"training": True})
            return result
        if func in CELLS:
            call = RecurrentCall(*args)
            from_zeros = all(map(self._is_zeros, call.states))
            return recurrent(CELLS[func], call, from_zeros, self.masking.present)
        result = _REPLACEMENTS.get(func, func)(*args, **kwargs)
        if func in (torch.zeros, Tensor.new_zeros):
            self.zeros.append(result)
        return result

    def _remembering_masks(self, convert: Callable[..., Any]) -> Callable[..., Any]:
        def convert_and_remember(mask: Tensor | None, *args: Any, **kwargs: Any) -> Any:
            converted = convert(mask, *args, **kwargs)
            if mask is not None and converted is not None and mask.dtype == torch.bool:
                self.converted_masks.append((converted, mask))
            return converted

        return convert_and_remember

    def _boolean_mask(self, mask: Tensor | None) -> Tensor | None:
        """Return the boolean mask from which torch has made this one, or else the mask itself."""
        return next((boolean for converted, boolean in self.converted_masks if converted is mask), mask)

    def _is_zeros(self, state: Tensor) -> bool:
        return any(state is zeros for zeros in self.zeros) and not compat.was_changed_in_place(state)


def mark_new_nodes(graph: torch.fx.Graph, line: str | None) -> None:
    """Give the user's line to the nodes that have none yet.

    torch.export's own record of a node's origin leaves out functions that are not called forward.
    """
    for node in reversed(graph.nodes):
        if "line" in node.meta.get("custom", ()):
            break
        node.meta["custom"] = {"line": line}


@contextlib.contextmanager
def _distributions_unchecked() -> Iterator[None]:
    """Inside the block, `torch.distributions` does not branch on whether its arguments are valid."""
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(True)
