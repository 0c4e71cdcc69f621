"""Running a model in another precision than the one that its code names."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_OTHER = {torch.float32: torch.float64, torch.float64: torch.float32}


class OnePrecision(TorchFunctionMode):
    """Casts what each call takes and gives from float32 to float64, or the other way round."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.other = _OTHER[dtype]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.float, Tensor.double):
            return args[0].to(self.dtype)
        named = {name: self._cast(value) for name, value in (kwargs or {}).items()}
        return self._cast(func(*map(self._cast, args), **named))

    def _cast(self, value: Any) -> Any:
        if value is self.other:
            return self.dtype
        return value.to(self.dtype) if isinstance(value, Tensor) and value.dtype == self.other else value
