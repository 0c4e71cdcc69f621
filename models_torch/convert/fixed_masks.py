"""Indexing by a mask that the model stores. torch.export would take the result's size to depend on the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


class FixedMasks:
    """Make it before a trace, which puts tensors without values in the place of the model's own."""

    def __init__(self, model: nn.Module) -> None:
        self.values = {(module, name): mask.numpy() for module, name, mask in _stored_masks(model)}

    def as_places(self, index: Any) -> Any:
        """Return an index in which each such mask, and each NumPy one, is replaced by the places of its true values."""
        items: list[Any] = []
        for item in index if isinstance(index, tuple) else [index]:
            mask = self._value_of(item)
            items += [item] if mask is None else map(torch.tensor, np.nonzero(mask))
        return tuple(items) if isinstance(index, tuple) or items[0] is not index else index

    def _value_of(self, item: Any) -> np.ndarray | None:
        if isinstance(item, np.ndarray) or (isinstance(item, list) and all(isinstance(each, bool) for each in item)):
            array = np.asarray(item)
            return array if array.dtype == bool and array.ndim else None
        return next((value for place, value in self.values.items() if getattr(*place) is item), None)


def _stored_masks(model: nn.Module) -> Iterator[tuple[nn.Module, str, Tensor]]:
    for module in model.modules():
        for name, value in (*vars(module).items(), *module.named_buffers(recurse=False)):
            if isinstance(value, Tensor) and value.dtype == torch.bool and value.dim():
                yield module, name, value
