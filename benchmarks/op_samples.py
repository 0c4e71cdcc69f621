"""The calls with which torch tests its own ops and modules, bundled into models that can be ported.

They come from `op_db` and `module_db`, which are not public and need the package expecttest.
"""

import copy
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree

_FUNCTIONAL = "nn.functional."
_LOSSES = re.compile(r"loss|cross_entropy|kl_div|backward", re.IGNORECASE)
_RANDOM = re.compile(r"dropout|rand|empty|fractional", re.IGNORECASE)


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]


def op_names() -> list[str]:
    """Return the float32 ops of core ATen and `nn.functional`, and then the modules, without losses and random ones."""
    return [name for name in _makers() if not (_LOSSES.search(name) or _RANDOM.search(name))]


def calls_of(name: str) -> list[Call]:
    """Return the samples of an op or module whose tensors are not empty and are finite, and that draw nothing."""
    torch.manual_seed(0)
    return [call for call in _makers()[name]() if _is_plain(call)]


def bundled(calls: Sequence[Call]) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Return a model that makes all these calls, and its inputs: the tensors of each call."""
    layers = nn.ModuleList(call.function for call in calls if isinstance(call.function, nn.Module))
    flattened = [(call.function, *_pytree.tree_flatten((tuple(call.args), call.kwargs))) for call in calls]
    inputs = [leaf.detach().clone() for _, leaves, _ in flattened for leaf in leaves if isinstance(leaf, Tensor)]

    class Bundle(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = layers

        def forward(self, *tensors: Tensor) -> list[Any]:
            given = iter(tensors)
            results = []
            for function, leaves, structure in flattened:
                filled = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
                args, kwargs = _pytree.tree_unflatten(filled, structure)
                results.append(function(*args, **kwargs))
            return results

    return Bundle(), tuple(inputs) or (torch.zeros(1),)  # a model needs an input, even if it only calls `arange`


def switched(model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """Return a model that holds these inputs itself, and takes only a switch between them and zeros.

    It is verified on the samples alone, which is quick. The switch keeps a converter from computing the results.
    """

    class Switched(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, is_on: Tensor) -> Any:
            return self.model(*(torch.where(is_on, x, torch.zeros_like(x)) for x in inputs))

    return Switched(), (torch.tensor(True),)


@functools.cache
def _makers() -> dict[str, Callable[[], Iterator[Call]]]:
    makers: dict[str, Callable[[], Iterator[Call]]] = {}
    for info in op_db:
        if torch.float32 in info.supported_dtypes("cpu") and (info.name.startswith(_FUNCTIONAL) or _is_core(info)):
            makers[info.full_name] = functools.partial(_op_calls, info)
    for module in module_db:
        makers[module.name] = functools.partial(_module_calls, module)
    return makers


def _is_core(info: Any) -> bool:
    op = getattr(torch.ops.aten, info.aten_name or info.name, None) or getattr(torch.ops.aten, info.name, None)
    return op is not None and any(torch.Tag.core in getattr(op, name).tags for name in op.overloads())


def _op_calls(info: Any) -> Iterator[Call]:
    function = info.op
    if "wrapper_set_seed" in getattr(getattr(function, "__code__", None), "co_names", ()):  # no model sets a seed
        function = getattr(F, info.name.removeprefix(_FUNCTIONAL))
    elif info.name == "slice":  # it has no function, and an op of torch.ops cannot be pickled
        function = _slice
    for sample in info.sample_inputs("cpu", torch.float32):
        yield Call(function, [sample.input, *sample.args], sample.kwargs)


def _slice(x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return x[(*[slice(None)] * (dim % x.dim()), slice(start, end, step))]


def _module_calls(info: Any) -> Iterator[Call]:
    for sample in info.module_inputs_func(info, device="cpu", dtype=torch.float32, requires_grad=False, training=False):
        if sample.forward_input is not None:
            module = info.module_cls(*sample.constructor_input.args, **sample.constructor_input.kwargs)
            with torch.no_grad():  # a lazy module draws its weights now
                module(*sample.forward_input.args, **sample.forward_input.kwargs)
            yield Call(module.eval(), sample.forward_input.args, sample.forward_input.kwargs)


@torch.no_grad()
def _is_plain(call: Call) -> bool:
    random_state = torch.get_rng_state()
    args, kwargs = copy.deepcopy((call.args, call.kwargs))
    tensors = _tensors((call.args, call.kwargs, call.function(*args, **kwargs)))
    return all(x.numel() and x.isfinite().all() for x in tensors) and torch.equal(random_state, torch.get_rng_state())


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]
