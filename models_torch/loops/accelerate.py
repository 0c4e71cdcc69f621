"""`accelerate`: a user's module with its Python loops run by `scan`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn

from harness.errors import InputError
from harness.graph.free_length import LENGTHS
from harness.graph.loop_step import NotRollable
from harness.graph.repeats import MIN_STEPS
from harness.loops.step import NotCovered
from harness.model.factory import UserCode
from harness.model.inputs import Places
from harness.workers.tracebacks import first_line
from models_torch import compat
from models_torch.loops.rolling.finding import looping_modules, time_axes
from models_torch.loops.rolling.module_call import ModuleCall
from models_torch.loops.scan import CURE, LoopRunner, check_mode, warn

Module = TypeVar("Module", bound=nn.Module)
_MOST_CAPTURES = 32
NO_LOOP = "it has no Python loop of 5 or more alike steps in a module's forward"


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
        _give_up("The model", NO_LOOP, mode, warn)
    return _with_forwards(model, forwards)


def rolled_forwards(
    model: nn.Module, args: Any, kwargs: Any, mode: str, code: UserCode, note: Callable[[str], None]
) -> dict[nn.Module, "RolledForward | None"]:
    """Return a `forward` for each of the model's modules that loops, or None where the loop cannot be rolled."""
    forwards: dict[nn.Module, RolledForward | None] = {}
    for candidate in looping_modules(model, args, kwargs):
        module, time = candidate.call.model, time_axes(candidate.call)
        if time or candidate.reuses_weights:
            forward = RolledForward(module, time, mode, code, note)
            forwards[module] = forward if forward.rolled(candidate.call) else None
    return forwards


def _with_forwards(module: Module, forwards: Mapping[nn.Module, Any]) -> Module:
    if not any(map(forwards.get, module.modules())):
        return module
    children = {name: _with_forwards(child, forwards) for name, child in module.named_children()}
    changed = {name: child for name, child in children.items() if child is not getattr(module, name)}
    return compat.view_of(module, changed, forwards.get(module))


def _give_up(name: str, reason: str, mode: str, note: Callable[[str], None]) -> None:
    if mode == "fused":
        raise NotCovered(reason).explained(f"{name} cannot run in the fused kernel", CURE)
    note(f"{name} runs as it is written: {reason}.")


class RolledForward:
    """Stands in for a module's `forward`. It captures each kind of call once."""

    def __init__(self, module: nn.Module, time: Places, mode: str, code: UserCode, note: Callable[[str], None]) -> None:
        self.module = module
        self.time = time
        self.mode = mode
        self.code = code
        self.note = note
        self.captured: dict[Any, Any] = {}
        """By kind of call: its `RolledCall`, or None if it has none."""
        self.longest_checked: float = LENGTHS[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"captured": {}}

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The module's own `forward`, whose signature this has."""
        return type(self.module).forward.__get__(self.module)

    @compat.never_compiled
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call = ModuleCall(self.module, args, kwargs)
        rolled = None if compat.is_being_traced() else self.rolled(call)
        if rolled is None:
            return self.__wrapped__(*args, **kwargs)
        return rolled(call)

    def rolled(self, call: ModuleCall) -> Any:
        """Return the `RolledCall` for a call, or None after a note on why there is none."""
        from models_torch.loops.rolling.rolled_call import RolledCall  # it imports torch.export, which is slow

        length = call.length(self.time)
        if not call.example or (length is not None and length < MIN_STEPS):
            return None
        time = self.time if length and length >= LENGTHS[0] else []
        kind = call.kind(time)
        if kind in self.captured and self.captured[kind] is None:
            return None
        name = f"The loop in {type(self.module).__name__}"
        if kind not in self.captured and len(self.captured) >= _MOST_CAPTURES:
            _give_up(name, f"it was called with over {_MOST_CAPTURES} batch sizes or settings", self.mode, self.note)
            return None
        try:
            with torch.inference_mode(False), torch.enable_grad():
                if kind not in self.captured:
                    new_runner = functools.partial(LoopRunner, self.mode, self.note)
                    self.captured[kind] = RolledCall(call, time, bool(self.time), self.code, new_runner)
                if length and length > self.longest_checked:
                    self.longest_checked = self.captured[kind].check_length(call, length)
        except Exception as error:  # torch.export has many kinds
            reason = str(error) if isinstance(error, NotRollable) else f"capturing it raised {first_line(error)}"
            _give_up(name, reason, self.mode, self.note)
            self.captured[kind] = None
        return self.captured[kind]
