"""Packed sequences, whose size depends on the data, captured as padded ones under a mask.

During capture, a `PackedSequence` holds its frames as (time, batch, ...), and in `batch_sizes` one row of its lengths.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from models_torch.convert.opaque_op import stand_in


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    return x.transpose(0, 1) if batch_first else x, lengths[None]


def unpack(data: Tensor, lengths: Tensor, batch_first: bool, value: float, total_length: int) -> tuple[Tensor, Tensor]:
    present = _present(data, lengths).T
    x = torch.where(present.reshape(*present.shape, *[1] * (data.dim() - 2)), data, value).to(data.dtype)
    if statically_known_true(total_length == 1):  # none was given, so torch took the number of rows of `lengths`
        x = stand_in("pad_packed_sequence", [x.shape], x=x)[0]
    elif not statically_known_true(total_length == x.shape[0]):
        x = F.pad(x, [0, 0] * (x.dim() - 1) + [0, total_length - x.shape[0]], value=value)
    return x.transpose(0, 1) if batch_first else x, lengths[0]


def _present(data: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(data.shape[0]) < lengths.T


class Masking:
    def __init__(self) -> None:
        self.present: Tensor | None = None
        """While a layer runs on a packed sequence: which frames count, as (batch, time)."""

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for kind in (nn.LSTM, nn.GRU, nn.RNN):
                stack.enter_context(mock.patch.object(kind, "forward", self._taking_packed(kind.forward)))
            yield

    def _taking_packed(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(layer: Any, input: Any, hx: Any = None) -> Any:
            if not isinstance(input, PackedSequence):
                return forward(layer, input, hx)
            x = input.data.transpose(0, 1) if layer.batch_first else input.data
            self.present = _present(input.data, input.batch_sizes)
            outputs, last = forward(layer, x, hx if hx is None else layer.permute_hidden(hx, input.sorted_indices))
            self.present = None
            packed = input._replace(data=outputs.transpose(0, 1) if layer.batch_first else outputs)
            return packed, layer.permute_hidden(last, input.unsorted_indices)

        return run
