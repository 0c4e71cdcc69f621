"""Pickling the torch objects that refuse it, so that a caller's live model can reach a worker."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize


def reduce(value: Any) -> Any:
    """Return how to rebuild the value, as `__reduce__` does, or `NotImplemented` if pickle needs no help with it."""
    # Such a module, as from weight_norm, has a class made at run time. Plain pickle cannot store that; cloudpickle can.
    if isinstance(value, nn.Module) and parametrize.is_parametrized(value):
        return object.__new__, (type(value),), vars(value)
    # A worker on the CPU sees no GPU. A parameter's data comes here as a plain tensor.
    if type(value) is Tensor and value.is_cuda:
        return value.detach().cpu().requires_grad_(value.requires_grad).__reduce_ex__(4)
    return NotImplemented
