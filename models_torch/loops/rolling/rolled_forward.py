"""`RolledForward`, and giving one to each module of a model that loops."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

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
from models_torch.loops.scan import CURE, LoopRunner

_MOST_CAPTURES = 32
NO_LOOP = "it has no Python loop of 5 or more alike steps in a module's forward"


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


def roll_in_place(model: nn.Module, inputs: Any, mode: str, code: UserCode, note: Callable[[str], None]) -> bool:
    """Give the model's own modules their rolled `forward`, and return whether any has got one."""
    forwards = rolled_forwards(model, tuple(inputs), {}, mode, code, note)
    if not forwards and mode == "fused":
        give_up("The model", NO_LOOP, mode, note)
    for module, forward in forwards.items():
        if forward:
            module.forward = forward
    return any(forwards.values())


def give_up(name: str, reason: str, mode: str, note: Callable[[str], None]) -> None:
    """Say why something is not rolled: in a note or, where the fused kernel was asked for, in an error."""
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
            give_up(name, f"it was called with over {_MOST_CAPTURES} batch sizes or settings", self.mode, self.note)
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
            give_up(name, reason, self.mode, self.note)
            self.captured[kind] = None
        return self.captured[kind]
