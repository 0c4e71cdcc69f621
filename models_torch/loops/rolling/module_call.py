"""`ModuleCall`: one call of a module's own `forward`, which can be tried at other lengths and leaves no trace."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.graph.loop_step import NotRollable
from harness.model.inputs import Places
from models_torch import compat

_PLAIN = (bool, int, float, str, type(None))


class ModuleCall(nn.Module):
    """Takes the tensors among the call's arguments, and gives those among its results."""

    def __init__(self, model: nn.Module, args: Any, kwargs: Any) -> None:
        super().__init__()
        self.model = model
        leaves, self.structure = compat.tree_flatten_with_path((args, kwargs))
        self.leaves = {"".join(map(str, path)): leaf for path, leaf in leaves}
        self.example = {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}
        """By its place among the arguments: each tensor."""
        self.result_leaves: list[Any] = []
        """Those of the last result, with the class `Tensor` in the place of each tensor."""
        self.result_structure: Any = None

    def arguments(self, inputs: Sequence[Tensor]) -> Any:
        """Return the positional and the named arguments, with these tensors in them."""
        leaves = self.leaves | dict(zip(self.example, inputs, strict=True))
        return compat.tree_unflatten(leaves.values(), self.structure)

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        args, kwargs = self.arguments(inputs)
        results, self.result_structure = compat.tree_flatten(type(self.model).forward(self.model, *args, **kwargs))
        self.result_leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in results]
        return [leaf for leaf in results if isinstance(leaf, Tensor)]

    def length(self, time: Places) -> int | None:
        """Return the size of these axes, or None unless the call has them all, at one size."""
        if not all(name in self.example and axis < self.example[name].dim() for name, axis in time):
            return None
        sizes = {self.example[name].shape[axis] for name, axis in time}
        return sizes.pop() if len(sizes) == 1 else None

    def float_type(self) -> torch.dtype:
        tensors = (*self.model.parameters(), *self.example.values())
        return next((x.dtype for x in tensors if x.is_floating_point()), torch.get_default_dtype())

    def resized(self, time: Places, length: int) -> list[Tensor]:
        """Return copies of the tensors, cut or repeated to this length, in the type of the weights."""
        tensors = {name: x.detach() for name, x in self.example.items()}
        for name, axis in time:
            x = tensors[name]
            tensors[name] = x.index_select(axis, torch.arange(length, device=x.device) % x.shape[axis])
        dtype = self.float_type()
        return [x.to(dtype if x.is_floating_point() else x.dtype, copy=True) for x in tensors.values()]

    def kind(self, time: Places) -> tuple[Any, ...]:
        """Return all that a captured graph depends on: the arguments but for their values and length, and settings."""
        arguments: list[Any] = []
        for name, leaf in self.leaves.items():
            if isinstance(leaf, Tensor):
                shape = tuple(None if (name, axis) in time else size for axis, size in enumerate(leaf.shape))
                arguments.append((name, shape, leaf.is_floating_point() or leaf.dtype, leaf.device))
            else:
                arguments.append((name, _fingerprint(leaf)))
        weights = tuple((name, weight.shape) for name, weight in self.model.named_parameters())
        return tuple(arguments), weights, tuple(_settings(self.model).items())


def _fingerprint(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return id(value), compat.write_count(value)
    if isinstance(value, list | tuple | dict):
        return tuple(map(_fingerprint, value.values() if isinstance(value, dict) else value))
    return id(value)


def _settings(model: nn.Module) -> dict[str, Any]:
    """Return a fingerprint of each attribute of the modules, besides their weights and torch's own tables."""
    return {
        f"{path}.{name}".lstrip("."): _fingerprint(value)
        for path, module in model.named_modules()
        for name, value in compat.own_attributes(module).items()
        if name != "forward"
    }


@contextlib.contextmanager
def undisturbed(model: nn.Module, inputs: Sequence[Tensor]) -> Iterator[None]:
    """Run the block outside autocast, and then put back the model's buffers and attributes and the random streams."""
    buffers = [
        (module, name, x, x.clone()) for module in model.modules() for name, x in module.named_buffers(recurse=False)
    ]
    attributes = [(module, compat.own_attributes(module)) for module in model.modules()]
    lists = [(value, list(value)) for _, own in attributes for value in own.values() if isinstance(value, list)]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = {x.device for x in inputs if x.is_cuda}
    try:
        with torch.random.fork_rng(gpus), torch.autocast("cuda" if gpus else "cpu", enabled=False):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for module, own in attributes:
            for name in compat.own_attributes(module).keys() - own.keys():
                del vars(module)[name]
            vars(module).update(own)
        for value, items in lists:
            value[:] = items
        for module, name, buffer, before in buffers:
            setattr(module, name, buffer)
            buffer.data.copy_(before)  # autograd may have saved it, and must not see a write


@contextlib.contextmanager
def refusing_side_effects(model: nn.Module) -> Iterator[None]:
    """Raise `NotRollable` if the block does something in Python that a captured graph would leave out."""

    def streams() -> str:
        return repr((random.getstate(), np.random.get_state(legacy=False)))

    settings, before = _settings(model), streams()
    yield
    changed = [name for name, value in _settings(model).items() if settings.get(name) != value]
    if changed:
        raise NotRollable(f"each call changes the attribute {changed[0]}")
    if streams() != before:
        raise NotRollable("it draws random numbers in Python or NumPy")
