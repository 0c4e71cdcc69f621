"""What a factory returns, as a module with a flat list of named tensors in and out."""

import inspect
import random
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as trees

from harness.errors import InputError
from harness.model.factory import Factory, model_and_example
from harness.model.factory_source import UserSource
from harness.naming import unique_names
from harness.workloads.description import Tensors
from models_torch.convert.checkpoint_loader import load_weights


class UserModel(nn.Module):
    def __init__(self, factory: Factory, returned: Any) -> None:
        super().__init__()
        model, example = model_and_example(factory, returned, nn.Module, "torch.nn.Module")
        self.as_returned = lambda: returned[0]
        while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel) or hasattr(model, "_orig_mod"):
            model = getattr(model, "_orig_mod", None) or model.module
        if isinstance(model, torch.jit.ScriptModule):
            raise InputError(f"{factory} returned a TorchScript module, which hides its layers. Return the plain one.")
        self.factory, self.model, self.notes = factory, model.cpu().eval(), []
        if any(parameter.dtype != torch.float32 for parameter in model.parameters()):
            self.notes.append("The model's weights were converted to float32.")
            model.float()
        arguments = ((), dict(example)) if hasattr(example, "keys") else (_as_tuple(example), {})
        leaves, self.structure = trees.tree_flatten_with_path(arguments)
        self.leaves = [_as_tensor(leaf) for _, leaf in leaves]
        self.places = [at for at, leaf in enumerate(self.leaves) if isinstance(leaf, Tensor)]
        if not self.places:
            raise InputError(f"{factory} gives no tensor among its example inputs. Return (model, (x,)).")
        names = unique_names([self._input_name(leaves[at][0]) for at in self.places])
        self.example = {name: self.leaves[at].numpy() for name, at in zip(names, self.places, strict=True)}
        self.output_names: list[str] = []
        self.training = False
        # That path gives padded positions other values than the layers compute in training.
        torch.backends.mha.set_fastpath_enabled(False)

    def _input_name(self, path: Any) -> str:
        _, first, *rest = map(_key, path)
        if first.isdigit():
            parameters = inspect.signature(self.model.forward).parameters.values()
            named = [
                each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
            ]
            first = named[int(first)] if int(first) < len(named) else f"input_{first}"
        return "_".join([first, *rest])

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.through(self.model, inputs)

    def through(self, model: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        leaves = list(self.leaves)
        for at, tensor in zip(self.places, inputs, strict=True):
            leaves[at] = tensor
        positional, named = trees.tree_unflatten(leaves, self.structure)
        result = model(*positional, **named)
        if not self.output_names:
            self._name_outputs(result)
        return (
            (result,)
            if isinstance(result, Tensor)
            else tuple(leaf for leaf in trees.tree_leaves(result) if isinstance(leaf, Tensor))
        )

    def _name_outputs(self, result: Any) -> None:
        found = [path for path, leaf in trees.tree_flatten_with_path(result)[0] if isinstance(leaf, Tensor)]
        if not found:
            raise InputError(f"The model of {self.factory} returns {type(result).__name__}, with no tensor in it.")
        names = ["_".join(map(_key, path)) for path in found]
        names = [
            name if name[:1].isalpha() else f"output_{at}" if len(found) > 1 else "output"
            for at, name in enumerate(names)
        ]
        self.output_names = unique_names([*self.example, *names])[len(self.example) :]

    def tensors(self, inputs: Tensors) -> list[Tensor]:
        return [torch.tensor(inputs[name]) for name in self.example]

    @torch.no_grad()
    def run(self, inputs: Tensors) -> Tensors:
        outputs = self(*self.tensors(inputs))
        return {name: _as_tensor(output).numpy() for name, output in zip(self.output_names, outputs, strict=True)}

    @contextmanager
    def in_training(self) -> Iterator[None]:
        """Its statistics are put back afterwards."""
        kept = [(buffer, buffer.clone()) for buffer in self.buffers()]
        try:
            self.train()
            yield
        finally:
            self.eval()
            with torch.no_grad():
                for buffer, before in kept:
                    buffer.copy_(before)


def call_factory(factory: Factory) -> Any:
    """Seeded, so that every process makes the same model."""
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    return factory.call()


def load_user_model(source: UserSource, returned: Any = None) -> UserModel:
    """It has run once, which also gives lazy layers their shapes."""
    program = UserModel(source.parsed, call_factory(source.parsed) if returned is None else returned)
    with program.factory.blamed("Running the model on its example"):
        program.run(program.example)
    if source.weights:
        program.notes += load_weights(program.model, Path(source.weights), source.weights_key, source.allow_pickle)
    return program


def _as_tuple(example: Any) -> tuple[Any, ...]:
    return tuple(example) if type(example) in (tuple, list) else (example,)


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, Tensor | np.ndarray):
        return value
    tensor = torch.as_tensor(value).detach().cpu()
    return tensor.float() if tensor.is_floating_point() else tensor


def _key(entry: Any) -> str:
    return re.sub(r"[^0-9A-Za-z]+", "_", str(entry)).strip("_") or "x"
