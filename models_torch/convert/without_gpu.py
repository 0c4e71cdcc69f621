"""Running a factory that asks for a GPU in a worker from which GPUs are hidden. Its tensors stay on the CPU."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def gpu_requests_ignored() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `.cuda()`, `device="cuda"` and weights saved from a GPU all lead to the CPU."""
    if torch.version.cuda is None or torch.cuda.is_available():
        return contextlib.nullcontext()
    # torch asks in the order of these numbers, and its own loader for CUDA has 20.
    torch.serialization.register_package(19, lambda storage: None, _loaded_on_cpu)
    return _OnCpu()


def _loaded_on_cpu(storage: Any, location: str) -> Any:
    return storage if location.startswith("cuda") else None


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            return args[0]
        named = {name: _cpu_for_cuda(value) for name, value in (kwargs or {}).items()}
        return function(*map(_cpu_for_cuda, args), **named)


def _cpu_for_cuda(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return torch.device("cpu") if is_cuda else value
