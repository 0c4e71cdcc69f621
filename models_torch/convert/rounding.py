"""Running a model as if each op rounded otherwise. That shows which outputs no two runtimes can agree on."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.model.inputs import JITTER
from models_torch import compat

# Sums, whose order is open, and functions that each runtime approximates in its own way. None works in place.
_INEXACT = re.compile(
    r"linear|matmul|mm$|einsum|conv|norm|attention|lstm|gru|rnn|sum$|mean$|var$|std$|prod$|avg_pool|interpolate|fft|stft"
    r"|dist$|soft(max|min|plus)$|sigmoid$|(sin|cos|tan)h?$|exp$|log(2|10|1p)?$|erf$|pow$|sqrt$|div$|[gs]?elu$|silu$|mish$"
)
# torch does not say which of several equal values these choose.
_OPEN_TIES = ("topk", "kthvalue", "median", "sort", "argsort")
_TINY = 1e-30


class OtherRounding(TorchFunctionMode):
    """Changes the last bits of what each inexact function takes and gives."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name in _OPEN_TIES and not kwargs.get("stable") and args and args[0].is_floating_point():
            offsets = torch.rand(args[0].shape, generator=self.generator) * _TINY
            return func(self._jittered(args[0]) + offsets, *args[1:], **kwargs)
        if not _INEXACT.search(name) or name.endswith("relu") or kwargs.get("inplace") or "out" in kwargs:
            return func(*args, **kwargs)
        return compat.map_tensors(self._jittered, func(*compat.map_tensors(self._jittered, args), **kwargs))

    def _jittered(self, x: Tensor) -> Tensor:
        if not (x.is_floating_point() or x.is_complex()):
            return x
        factors = torch.empty(x.shape).uniform_(1 - JITTER, 1 + JITTER, generator=self.generator)
        return torch.where(x.isfinite(), x * factors, x)  # a complex product would turn an infinity into NaN
