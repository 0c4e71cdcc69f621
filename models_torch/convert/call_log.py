"""Logging what a user's model does in a real run, which its captured graph does not show."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from harness.workloads.description import Tensors
from models_torch.convert.recurrent import CELLS, RecurrentCall
from models_torch.convert.user_model import UserModel

DROPOUTS = {
    F.dropout: "dropout",
    F.dropout1d: "feature_dropout",
    F.dropout2d: "feature_dropout",
    F.dropout3d: "feature_dropout",
    F.alpha_dropout: "alpha_dropout",
}
"""By dropout function: its op in the graph."""


class CallLog(TorchFunctionMode):
    """Records the name of each torch function that is called, and the rate of each call that can drop values."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.rates: list[float] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.names.append(getattr(func, "__name__", ""))
        if func in DROPOUTS:
            self.rates.append(kwargs["p"] if kwargs["training"] else 0.0)
        elif func is F.scaled_dot_product_attention:
            self.rates.append(args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0))
        elif func in CELLS and isinstance(args[3], bool):  # a call on a packed sequence has no flag there
            call = RecurrentCall(*args)
            if call.becomes_a_loop:  # then it counts as one more call for each frame, like any loop over time
                self.names += [func.__name__] * call.length
        return func(*args, **kwargs)


@torch.no_grad()
def log_calls(program: UserModel, inputs: Tensors) -> CallLog:
    """Run the model in its present mode, and return the log."""
    tensors = program.tensors(inputs)
    with CallLog() as log:
        program(*tensors)
    return log


def log_training_calls(program: UserModel, inputs: Tensors) -> CallLog | None:
    """Run the model in training mode, and return the log, or None if it fails in that mode."""
    with program.in_training():
        try:
            return log_calls(program, inputs)
        except Exception:  # as batch norm does on one example
            return None


def own_backward_passes(program: UserModel, inputs: Tensors) -> list[str]:
    """Return the names of the model's `torch.autograd.Function`s. Capturing keeps only their forward pass."""
    with torch.enable_grad():
        return autograd_functions(program(*program.tensors(inputs)))


def autograd_functions(outputs: Sequence[torch.Tensor]) -> list[str]:
    """Return the names of the `torch.autograd.Function`s that these tensors come from."""
    waiting = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        step = waiting.pop()
        if step is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    names = {type(step).__name__.removesuffix("Backward") for step in seen if isinstance(step, BackwardCFunction)}
    return sorted(names - {"CheckpointFunction"})  # activation checkpointing gives the plain gradient
