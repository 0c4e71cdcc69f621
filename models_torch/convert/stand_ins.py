"""What takes the place of some torch functions while a model is captured.

torch.export would fix a recurrent layer's length, take attention apart, and forget dropout rates in inference mode.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from models_torch.convert import packed_sequences
from models_torch.convert.attention import attention
from models_torch.convert.call_log import DROPOUTS
from models_torch.convert.opaque_op import dropout_node
from models_torch.convert.recurrent import CELLS, recurrent
from models_torch.convert.rewrites import REWRITTEN

_PACKING: dict[Any, Callable[..., Any]] = {
    torch._pack_padded_sequence: packed_sequences.pack,
    torch._pad_packed_sequence: packed_sequences.unpack,
}


class StandIns(TorchFunctionMode):
    """`rates` are those of a `CallLog` in training mode, if that made the same calls."""

    def __init__(self, rates: Sequence[float], line: Callable[[], str | None]) -> None:
        super().__init__()
        self.rates, self.line = iter(rates), line
        self.graph: Any = get_proxy_mode().tracer.graph  # type: ignore[union-attr]
        self.zeros: list[Tensor] = []
        self.boolean_masks: list[tuple[Tensor, Tensor]] = []
        self.masking = packed_sequences.Masking()

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        canonical = F._canonical_mask

        def remembering(mask: Tensor | None, *arguments: Any, **named: Any) -> Any:
            added = canonical(mask, *arguments, **named)
            if mask is not None and added is not None and mask.dtype == torch.bool:
                self.boolean_masks.append((added, mask))
            return added

        # Detecting a causal mask looks at its values, and only picks a faster kernel.
        undetected = mock.patch(
            "torch.nn.modules.transformer._detect_is_causal_mask", lambda _, hint=None, size=None: bool(hint)
        )
        with self, mock.patch.object(F, "_canonical_mask", remembering), undetected, self.masking.in_place():
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # torch.export's own record of a node's origin leaves out functions that are not called forward.
        result, line = self._call(func, args, kwargs or {}), self.line()
        for node in reversed(self.graph.nodes):
            if "line" in node.meta.get("custom", ()):
                break
            node.meta["custom"] = {"line": line}
        return result

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        if func in DROPOUTS:
            return dropout_node(args[0], next(self.rates, kwargs["p"]), DROPOUTS[func], func is F.dropout1d)
        if func is F.scaled_dot_product_attention:
            named: Any = (
                dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), args, strict=False)) | kwargs
            )
            return func(**named | {"dropout_p": next(self.rates, named.get("dropout_p", 0.0))})
        if func is F.multi_head_attention_forward:
            return attention(args, kwargs, self._boolean) or func(*args, **kwargs | {"training": True})
        if func in CELLS:
            states = args[1] if func is torch.lstm else [args[1]]
            return recurrent(CELLS[func], args, all(map(self._is_zeros, states)), self.masking.present)
        result = (REWRITTEN.get(func) or _PACKING.get(func, func))(*args, **kwargs)
        if func in (torch.zeros, Tensor.new_zeros):
            self.zeros.append(result)
        return result

    def _boolean(self, mask: Tensor | None) -> Tensor | None:
        return next((boolean for added, boolean in self.boolean_masks if added is mask), mask)

    def _is_zeros(self, state: Tensor) -> bool:
        return any(state is zeros and not state._version for zeros in self.zeros)
