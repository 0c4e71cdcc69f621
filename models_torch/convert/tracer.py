"""A user's torch model, as a capture traces and runs it."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.errors import listed
from harness.graph.free_length import LENGTHS
from harness.graph.guards import Assumption
from harness.graph.ir import Graph
from harness.model.inputs import Axes, Places, resized, size_of
from harness.model.loop_check import CallCounter, Change, LoopCheck
from harness.workloads.description import Tensors
from models_torch import compat
from models_torch.convert.call_log import log_calls
from models_torch.convert.constant_folding import TorchEvaluator
from models_torch.convert.torch_export import trace
from models_torch.convert.user_model import UserModel

# Their whole numbers say which frame a step takes.
_INDEXING = ("__getitem__", "__setitem__", "select", "narrow")


@dataclass
class TorchTracer:
    program: UserModel
    supported: Collection[str]
    """The ops that the other framework can build."""
    evaluator = TorchEvaluator()

    @property
    def example(self) -> Tensors:
        return self.program.example

    def run(self, inputs: Tensors) -> Tensors:
        return self.program.run(inputs)

    def step_count(self, inputs: Tensors) -> int:
        return len(log_calls(self.program, inputs).names)

    def trace(self, inputs: Tensors, free: Axes) -> tuple[Graph, list[Assumption]]:
        # torch.export fixes an axis whose example has a size of 1.
        enlarged = {axis: 3 for axis, places in free.items() if size_of(inputs, places) < 2}
        inputs = resized(inputs, free, enlarged)
        doing = f"Capturing it with {listed(free)} free, torch.export" if free else "Capturing it, torch.export"
        with self.program.factory.blamed(doing):
            return trace(self.program, inputs, free, self.supported)

    def first_change(self, time: Places, length: int, is_free: bool) -> Change | None:
        check = LoopCheck(functools.partial(self._count_calls, time), self.program.modules())
        return check.first_change(length) if is_free else check.change_at(max(length, LENGTHS[0]))

    @torch.no_grad()
    def _count_calls(self, time: Places, length: int) -> CallCounter:
        tensors = self.program.tensors(resized(self.example, {"time": time}, {"time": length}))
        counter = CallCounter(self.program.factory)
        with Counting(counter):
            self.program(*tensors)
        return counter


class Counting(TorchFunctionMode):
    """Tells the counter of each torch call."""

    def __init__(self, counter: CallCounter) -> None:
        super().__init__()
        self.counter = counter

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        results = compat.tensors_in(result)
        name = getattr(func, "__name__", "")
        if results or name == "__setitem__":
            operands = compat.tree_leaves((args, kwargs))
            kinds = (float,) if name in _INDEXING else (float, int)
            numbers = [each for each in operands if isinstance(each, kinds)]
            keeps_shape = result.shape == args[0].shape if name == "__getitem__" else None
            self.counter.add(name, numbers, [x for x in operands if isinstance(x, Tensor)], results, keeps_shape)
        return result
