"""The stand-ins for packed sequences. Their size depends on the data, so they are captured padded, under a mask.

During capture, a `PackedSequence` holds its frames as (time, batch, ...), and in `batch_sizes` one row of its lengths.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import PackedSequence

from models_torch import compat


def pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Stand in for packing: return the padded frames as the data, and the lengths in place of the batch sizes."""
    return _swapped_if(batch_first, x), lengths[None]


def unpack(data: Tensor, lengths: Tensor, batch_first: bool, value: float, total_length: int) -> tuple[Tensor, Tensor]:
    """Stand in for unpacking: return the frames with `value` beyond each length, and the lengths."""
    present = _present(data, lengths).T
    feature_axes = [1] * (data.dim() - 2)
    x = torch.where(present.reshape(*present.shape, *feature_axes), data, value).to(data.dtype)
    if compat.is_known_true(total_length == 1):  # none was given, so torch took the number of rows of `lengths`
        longest: Any = lengths.max().item()
        x = x.index_select(0, torch.arange(longest))
    elif not compat.is_known_true(total_length == x.shape[0]):
        x = F.pad(x, [0, 0] * (x.dim() - 1) + [0, total_length - x.shape[0]], value=value)
    return _swapped_if(batch_first, x), lengths[0]


def _present(data: Tensor, lengths: Tensor) -> Tensor:
    """Return which frames lie within their sequence's length, as (batch, time)."""
    return torch.arange(data.shape[0]) < lengths.T


def _swapped_if(batch_first: bool, x: Tensor) -> Tensor:
    """Return `x` with its time and batch axes swapped, if the caller works batch first."""
    return x.transpose(0, 1) if batch_first else x


class Masking:
    """Lets recurrent modules take the stand-in for a packed sequence, and keeps its mask while they run."""

    def __init__(self) -> None:
        self.present: Tensor | None = None
        """While a layer runs on a packed sequence: which frames count, as (batch, time)."""

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Inside the block, the recurrent modules accept such sequences."""
        with contextlib.ExitStack() as stack:
            for kind in (nn.LSTM, nn.GRU, nn.RNN):
                stack.enter_context(mock.patch.object(kind, "forward", self._taking_packed(kind.forward)))
            yield

    def _taking_packed(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def run(layer: Any, input: Any, hx: Any = None) -> Any:
            if not isinstance(input, PackedSequence):
                return forward(layer, input, hx)
            x = _swapped_if(layer.batch_first, input.data)
            self.present = _present(input.data, input.batch_sizes)
            if hx is not None:
                hx = layer.permute_hidden(hx, input.sorted_indices)
            outputs, last = forward(layer, x, hx)
            self.present = None
            packed = input._replace(data=_swapped_if(layer.batch_first, outputs))
            return packed, layer.permute_hidden(last, input.unsorted_indices)

        return run
