"""What a user's model does in a real run, which its captured graph does not show."""

from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from harness.workloads.description import Tensors
from models_torch.convert.recurrent import CELLS, becomes_a_loop
from models_torch.convert.user_model import UserModel

DROPOUTS = {
    F.dropout: "dropout",
    F.dropout1d: "feature_dropout",
    F.dropout2d: "feature_dropout",
    F.dropout3d: "feature_dropout",
    F.alpha_dropout: "alpha_dropout",
}


class CallLog(TorchFunctionMode):
    """The functions that a real run calls, and the rates at which it drops."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []
        self.rates: list[float] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.names.append(getattr(func, "__name__", ""))
        if func in DROPOUTS:
            self.rates.append(kwargs["p"] * kwargs["training"])
        elif func is F.scaled_dot_product_attention:
            self.rates.append(args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0))
        elif func in CELLS and isinstance(args[3], bool) and becomes_a_loop(args):  # a packed call has no flag there
            batch_first = args[-1]
            self.names += [func.__name__] * args[0].shape[1 if batch_first else 0]
        return func(*args, **kwargs)


@torch.no_grad()
def calls(program: UserModel, inputs: Tensors) -> CallLog:
    tensors = program.tensors(inputs)
    with CallLog() as log:
        program(*tensors)
    return log


def training_calls(program: UserModel, inputs: Tensors) -> CallLog | None:
    with program.in_training():
        try:
            return calls(program, inputs)
        except Exception:  # as batch norm does on one example
            return None


def own_backward_passes(program: UserModel, inputs: Tensors) -> list[str]:
    """The names of the model's `torch.autograd.Function`s. Capturing keeps only their forward pass."""
    with torch.enable_grad():
        waiting = [output.grad_fn for output in program(*program.tensors(inputs))]
    seen = set()
    while waiting:
        if (step := waiting.pop()) is not None and step not in seen:
            seen.add(step)
            waiting += [earlier for earlier, _ in step.next_functions]
    names = {type(step).__name__.removesuffix("Backward") for step in seen if isinstance(step, BackwardCFunction)}
    return sorted(names - {"CheckpointFunction"})
