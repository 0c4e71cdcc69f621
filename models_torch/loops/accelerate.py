"""`accelerate`: a user's module with its Python loops run by `scan`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from torch import nn

from harness.errors import InputError
from harness.model.factory import UserCode
from models_torch import compat
from models_torch.loops.rolling.rolled_forward import NO_LOOP, give_up, rolled_forwards
from models_torch.loops.scan import check_mode, warn

Module = TypeVar("Module", bound=nn.Module)


def accelerate(model: Module, example: Any, *, mode: str = "auto") -> Module:
    """Return a module that computes what `model` does, with its Python loops run by `scan`.

    It is of the model's class, and shares its parameters, buffers, mode and attributes. It takes any length. A new
    batch size, mode or setting is captured at its first call, which takes a few seconds.

    Args:
        model: A module that loops over frames in its `forward`, or has one that does.
        example: Its arguments: a tensor, a tuple, or a dict of them by name. It should have 5 frames or more.
        mode: As for `scan`.

    Raises:
        NotCovered: With "fused", if a loop cannot run in that kernel. The other modes warn, and leave it as it is.
    """
    check_mode(mode)
    if not isinstance(model, nn.Module):
        raise InputError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}. For a function, use scan.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise InputError("The model has lazy layers without a shape yet. Call it once before accelerate.")
    args, kwargs = ((), dict(example)) if isinstance(example, Mapping) else (example, {})
    forwards = rolled_forwards(model, args if type(args) in (tuple, list) else (args,), kwargs, mode, UserCode(), warn)
    if not forwards:
        give_up("The model", NO_LOOP, mode, warn)
    return _with_forwards(model, forwards)


def _with_forwards(module: Module, forwards: Mapping[nn.Module, Any]) -> Module:
    if not any(map(forwards.get, module.modules())):
        return module
    children = {name: _with_forwards(child, forwards) for name, child in module.named_children()}
    changed = {name: child for name, child in children.items() if child is not getattr(module, name)}
    return compat.view_of(module, changed, forwards.get(module))
