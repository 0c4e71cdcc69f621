"""Values that a model's Python reads out of tensors, as in `assert (x >= 0).all()` or `int(lengths.max())`.

torch.export cannot follow them. One that is the same on all ordinary inputs, or always equals a free size, is taken to
be so, and the files get a guard that checks it.
"""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.model.inputs import Axes, attempt, size_of, varied_inputs
from harness.workloads.signatures import Tensors
from models_torch.convert.opaque_op import stand_in
from models_torch.convert.user_model import UserModel

READS = (Tensor.__bool__, Tensor.__int__, Tensor.__index__, Tensor.item)


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.values: list[Any] = []
        self.namespaces: list[dict[str, Any]] = []
        """The globals of each function that has read a value."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in READS:
            self.values.append(result)
            self.namespaces.append(inspect.stack(0)[1].frame.f_globals)
        return result


class _KeepingSizesFree(type):
    """The type of a stand-in for Python's `int`, which would fix a free size."""

    def __call__(cls, value: Any = 0, *base: Any) -> Any:
        if isinstance(value, Tensor):
            value = value.item()
        return value if isinstance(value, torch.SymInt) else int(value, *base)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, int)


class ReadValues:
    """Learns the values from real runs, and gives them to one trace."""

    def __init__(self, program: UserModel, inputs: Tensors, free: Axes) -> None:
        others = [each for _, each in varied_inputs(inputs, free, {})]
        runs = []
        for given in (inputs, *others):
            with _Recorder() as recorder:
                if attempt(program.run, given):
                    runs.append((given, recorder))
        self.namespaces = runs[0][1].namespaces
        self.axes = {tuple(size_of(given, places) for given, _ in runs): axis for axis, places in free.items()}
        """By its size in each run: a free axis."""
        self.histories = list(itertools.zip_longest(*(recorder.values for _, recorder in runs)))
        """For each read, its value in each run."""
        self._waiting: Iterator[tuple[Any, ...]] = iter(())
        self._sizes: dict[str, Any] = {}
        self._checks: list[tuple[Tensor, str]] = []

    @contextlib.contextmanager
    def in_place(self, sizes: dict[str, Any]) -> Iterator[None]:
        """Start a trace in which the free axes have these symbolic sizes."""
        self._waiting, self._sizes, self._checks = iter(self.histories), sizes, []
        with contextlib.ExitStack() as stack:
            for namespace in {id(each): each for each in self.namespaces}.values():
                stack.enter_context(mock.patch.dict(namespace, int=_KeepingSizesFree("int", (), {})))
            yield

    def read(self, func: Any, x: Tensor, line: str | None) -> Any:
        """Return what one of `READS` gives. A value that varies is left to torch.export."""
        history = next(self._waiting, (None,))
        if len(set(history)) == 1 and history[0] is not None:
            value = shown = history[0]
        elif history in self.axes:
            value, shown = self._sizes[self.axes[history]], f"the size of {self.axes[history]}"
        else:
            return func(x)
        is_truth = func is Tensor.__bool__
        self._checks.append(((x.bool() if is_truth else x) != value, f"{shown}, at {line}" if line else str(shown)))
        return value

    def guarded(self, outputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Return the outputs, the first through a node for each check. Only what an output needs is kept."""
        first = outputs[0]
        when = "the model's code reads another value from a tensor"
        for differs, expected in self._checks:
            (first,) = stand_in("require", [first.shape], x=first, differs=differs, when=when, why=f"it was {expected}")
        return first, *outputs[1:]
