"""Capturing a module as one node, because the user has given it a Keras form. Its code need not be traceable."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple
from unittest import mock

from torch import Tensor, nn

from harness.model.inputs import Axes, attempt, resized, size_of
from harness.model.keras_forms import MODULE_OP
from harness.workloads.signatures import Tensors
from models_torch import compat
from models_torch.convert.opaque_op import UNKNOWN_SIZE, stand_in
from models_torch.convert.user_model import UserModel

_SETTINGS = (bool, int, float, str, type(None))


class _Call(NamedTuple):
    sizes: list[int]
    """Those of all axes of all tensors that it took."""
    result: Any


class WholeModules:
    """Learns the shapes of these modules' results from real runs: on the inputs, and with each free axis changed."""

    def __init__(self, program: UserModel, supported: Collection[str], inputs: Tensors, free: Axes) -> None:
        self.program = program
        self.modules = [each for each in program.model.modules() if _op_of(each) in supported]
        self.runs: list[list[_Call]] = []
        if not self.modules:
            return
        self.runs.append(self._calls(inputs))
        for axis, places in free.items():
            calls = self._calls(resized(inputs, free, {axis: 2 * size_of(inputs, places)}))
            if len(calls) == len(self.runs[0]):
                self.runs.append(calls)

    def in_place(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which each call of these modules traces one node."""
        calls = zip(*self.runs, strict=True)
        return self._replacing(lambda module, forward, *args, **kwargs: _traced(module, args, kwargs, next(calls)))

    def _calls(self, inputs: Tensors) -> list[_Call]:
        calls: list[_Call] = []

        def record(module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            first_inner = len(calls)
            result = forward(*args, **kwargs)
            calls[first_inner:] = [_Call(_sizes((args, kwargs)), result)]  # a trace does not reach the inner ones
            return result

        with self._replacing(record):
            return calls if attempt(self.program.run, inputs) else []

    @contextlib.contextmanager
    def _replacing(self, replacement: Callable[..., Any]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module in self.modules:
                forward = functools.partial(replacement, module, module.forward)
                stack.enter_context(mock.patch.object(module, "forward", forward))
            yield


def _op_of(module: nn.Module) -> str:
    return MODULE_OP + type(module).__name__


def _sizes(tree: Any) -> list[int]:
    return [size for x in compat.tensors_in(tree) for size in x.shape]


def _traced(module: nn.Module, args: Any, kwargs: dict[str, Any], calls: tuple[_Call, ...]) -> Any:
    """Trace the node. An axis of a result is free if it has changed, and is that of an input if both changed alike."""
    given = dict(zip(zip(*(call.sizes for call in calls), strict=True), _sizes((args, kwargs)), strict=True))
    examples = compat.tensors_in(calls[0].result)
    shapes = []
    for results in zip(*(compat.tensors_in(call.result) for call in calls), strict=True):
        histories = zip(*(x.shape for x in results), strict=True)
        shapes.append([sizes[0] if len(set(sizes)) == 1 else given.get(sizes, UNKNOWN_SIZE) for sizes in histories])
    dtypes = [x.dtype for x in examples]
    outputs = iter(stand_in(_op_of(module), shapes, dtypes, module=_contents(module), args=args, kwargs=kwargs))
    return compat.map_tensors(lambda _: next(outputs), calls[0].result)


def _contents(module: nn.Module) -> dict[str, Any]:
    """Return the module's plain settings, tensors and children by name."""
    contents = {name: value for name, value in vars(module).items() if not name.startswith("_") and _is_plain(value)}
    contents |= dict(module.named_parameters(recurse=False)) | dict(module.named_buffers(recurse=False))
    return contents | {name: _contents(child) for name, child in module.named_children()}


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, (*_SETTINGS, Tensor))
