"""A clock that counts the ops that torch dispatches, forward and backward, and the elements that they write."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.doctor.clocks import TickingClock, cost_of


class WorkClock(TickingClock):
    def measure(self, step):
        # Compiled code would hide its ops, and the compiler would take most of a minute.
        with torch.compiler.set_stance("force_eager"), Counter() as counter:
            step()
        return cost_of(counter.ops, counter.elements)


class Counter(TorchDispatchMode):
    ops = 0
    elements = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.ops += 1
        if not func.is_view:
            results = result if isinstance(result, tuple | list) else [result]
            self.elements += sum(each.numel() for each in results if isinstance(each, torch.Tensor))
        return result
