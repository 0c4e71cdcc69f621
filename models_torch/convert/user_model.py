"""What a torch factory returns, as a module with a flat list of named tensors in and out."""

import inspect
import random
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import BaseTorchFunctionMode

from harness.errors import InputError, listed
from harness.model.factory import Factory
from harness.model.factory_source import WeightsFile
from harness.model.images import IMAGE_RANK, TO_CHANNELS_FIRST, TO_CHANNELS_LAST
from harness.model.inputs import Places, attempt
from harness.model.job_parts import JobParts
from harness.naming import unique_names
from harness.workers import start_folder
from harness.workloads.contract import LayerCall, Served, Trace
from harness.workloads.signatures import Run, Signature, Tensors
from models_torch import compat, layer_map
from models_torch.convert.checkpoint_loader import load_weights
from models_torch.convert.containers import key_name, lost_outputs_in, outputs_in, tensors_with_paths, with_tensors
from models_torch.convert.one_precision import OnePrecision
from models_torch.convert.rounding import OtherRounding
from models_torch.convert.without_gpu import gpu_requests_ignored
from models_torch.twins.example_loader import as_loader

_CONVERTED: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()
"""The models that came in another precision. One worker may wrap a model several times."""


class UserModel(nn.Module):
    """The user's `model` in inference mode, on the CPU and in float32, with its `example` as named arrays."""

    def __init__(self, factory: Factory, returned: Any) -> None:
        super().__init__()
        self.parts = job_parts(factory, returned)
        model, example = self.parts.model, self.parts.example
        if example is None:
            example = as_arguments(model, self.parts.example_inputs(factory, "torch"))
        self.as_returned = lambda: model  # with its wrappers; a plain attribute would make it a second child
        self.factory = factory
        self.model = _unwrapped(model).cpu().eval()
        self.notes: list[str] = []
        self.is_slow = False  # a call of torch costs microseconds, so running inputs side by side would gain little
        if isinstance(self.model, torch.jit.ScriptModule):
            raise InputError(f"{factory} returned a TorchScript module, which hides its layers. Return the plain one.")
        self.was_converted = self.model in _CONVERTED or any(
            each.dtype not in (torch.float32, torch.complex64) for each in self.model.parameters()
        )
        self.names_float64 = False
        """Whether its code names that type, so that each of its calls has to be cast."""
        if self.was_converted:
            self.notes.append("The model's weights were converted to float32.")
            _CONVERTED.add(self.model.float())

        arguments = ((), dict(example)) if hasattr(example, "keys") else (_as_tuple(example), {})
        leaves, self.structure = compat.tree_flatten_with_path(arguments)
        self.leaves = [_as_tensor(leaf) for _, leaf in leaves]
        inputs: list[tuple[Sequence[str], Tensor]] = []
        for (keys, _), leaf in zip(leaves, self.leaves, strict=True):
            inputs += tensors_with_paths(leaf, tuple(map(key_name, keys)))
        if not inputs:
            raise InputError(f"{factory} gives no tensor among its example inputs. Return (model, (x,)).")
        if any(x.is_complex() for _, x in inputs):
            raise InputError(
                f"{factory} gives a complex input. Take torch.view_as_real of it, and undo that in forward."
            )
        names = unique_names([self._input_name(path) for path, _ in inputs])
        self.example = {name: _as_tensor(x).numpy() for name, (_, x) in zip(names, inputs, strict=True)}
        self._tensors_by_leaf = [[x for _, x in tensors_with_paths(leaf)] for leaf in self.leaves]
        self.output_names: list[str] = []
        self.lost_outputs: list[str] = []
        self._has_plain_outputs = True
        self.images: list[str] = []
        """The inputs and outputs whose channels are last here, and first for the user's model."""
        self.training = False
        # That path gives padded positions other values than the layers compute in training.
        torch.backends.mha.set_fastpath_enabled(False)

    def _input_name(self, path: Sequence[str]) -> str:
        """Name an input after its argument of `forward`, and its place within that."""
        _, argument, *rest = path
        if argument.isdigit():
            parameters = inspect.signature(self.model.forward).parameters.values()
            names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
            argument = names[int(argument)] if int(argument) < len(names) else f"input_{argument}"
        return "_".join([argument, *rest])

    def take_channels_last(self) -> None:
        """From now on take images with their channels last, and give them so: those outputs that have their aspect."""
        inputs = {name: x for name, x in self.example.items() if x.ndim == IMAGE_RANK}
        if not inputs:
            raise InputError("--channels-last needs an input of (batch, channels, height, width). Leave it out.")
        height, width = next(iter(inputs.values())).shape[2:]
        outputs = {name: y.shape[2:] for name, y in self.run(self.example).items() if y.ndim == IMAGE_RANK}
        self.images = [*inputs, *(name for name, size in outputs.items() if size[0] * width == size[1] * height)]
        self.example |= {name: np.ascontiguousarray(x.transpose(TO_CHANNELS_LAST)) for name, x in inputs.items()}
        self.notes.append(f"The channels are last in {listed(self.images)}: (batch, height, width, channels).")

    def with_images_in(self, order: Sequence[int], names: Iterable[str], tensors: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(names, tensors, strict=True)
        return [x.permute(*order).contiguous() if name in self.images else x for name, x in pairs]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if not self.images:
            return self._in_one_precision(inputs)
        outputs = self._in_one_precision(self.with_images_in(TO_CHANNELS_FIRST, self.example, inputs))
        return tuple(self.with_images_in(TO_CHANNELS_LAST, self.output_names, outputs))

    def _in_one_precision(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if self.names_float64:
            with OnePrecision(next(self.model.parameters()).dtype):
                return self.through(self.model, inputs)
        return self.through(self.model, inputs)

    def run_example(self, doing: str) -> None:
        """Run it once, which names its outputs and gives lazy layers their shapes."""
        if self.was_converted and attempt(self.run, self.example) is None:
            self.names_float64 = True
            self.notes.append(
                "Its code names float64, so each of its calls is cast, which costs torch some microseconds."
            )
        with self.factory.blamed(doing):
            self.run(self.example)

    def through(self, model: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Call a model as the example says, with these tensors in it, and return the tensors that it gives."""
        result = self.result_of(model, inputs)
        if not self.output_names:
            self._name_outputs(result)
        if self._has_plain_outputs:  # a comparison times this, and may compile it
            return (result,) if isinstance(result, Tensor) else tuple(compat.tensors_in(result))
        return tuple(x for _, x in outputs_in(result))

    def result_of(self, model: Any, inputs: Sequence[Tensor]) -> Any:
        positional, named = self._arguments(inputs)
        return model(*positional, **named)

    def example_with(self, inputs: Tensors) -> Any:
        """Return the example as a factory gives it, with these arrays in it."""
        positional, named = self._arguments(self.tensors(inputs))
        return named or positional

    def _arguments(self, inputs: Sequence[Tensor]) -> Any:
        given = iter(inputs)
        leaves = []
        for leaf, old in zip(self.leaves, self._tensors_by_leaf, strict=True):
            new = [next(given) for _ in old]
            if isinstance(leaf, Tensor):
                leaves += new
            else:
                leaves.append(with_tensors(leaf, old, new) if old else leaf)
        return compat.tree_unflatten(leaves, self.structure)

    def _name_outputs(self, result: Any) -> None:
        paths = [path for path, _ in outputs_in(result)]
        plain = compat.tensors_in(result)  # they come first
        self._has_plain_outputs = len(plain) == len(paths) and not any(x.is_complex() for x in plain)
        self.lost_outputs = lost_outputs_in(result)
        if not paths:
            raise InputError(f"The model of {self.factory} returns {type(result).__name__}, with no tensor in it.")
        names = []
        for at, path in enumerate(paths):
            name = "_".join(path)
            if not name[:1].isalpha():
                name = "output" if at == 0 and len(plain) <= 1 else f"output_{at}"
            names.append(name)
        self.output_names = unique_names([*self.example, *names])[len(self.example) :]

    def tensors(self, inputs: Tensors) -> list[Tensor]:
        return [torch.tensor(inputs[name]) for name in self.example]

    @torch.no_grad()
    def run(self, inputs: Tensors) -> Tensors:
        outputs = self(*self.tensors(inputs))
        return {name: _as_tensor(output).numpy() for name, output in zip(self.output_names, outputs, strict=True)}

    def rounding_otherwise(self, seed: int) -> Run:
        def run(inputs: Tensors) -> Tensors:
            with OtherRounding(seed):
                return self.run(inputs)

        return run

    def served(self) -> Served:
        modules = [(module, name) for name, module in self.model.named_modules()]
        return Served(self, self, self.output_names, modules)

    def function(self, signature: Signature) -> Callable[..., Sequence[Tensor]]:
        return self.forward

    @torch.no_grad()
    def trace(self, inputs: Tensors) -> Trace:
        return layer_map.as_arrays(self.traced(*self.tensors(inputs)))

    def traced(self, *inputs: Tensor) -> Trace:
        """Run the model, and return the float output of each module without children, at its first call."""
        names = {module: name for name, module in self.model.named_modules() if not list(module.children())}
        calls: dict[nn.Module, LayerCall] = {}

        def record(module: nn.Module, _: Any, output: Any) -> None:
            if isinstance(output, Tensor) and output.is_floating_point() and module not in calls:
                calls[module] = LayerCall(names[module], outputs=output.clone())  # the next op may work in place

        with ExitStack() as hooks:
            for module in names:
                hooks.enter_context(module.register_forward_hook(record))
            hooks.enter_context(BaseTorchFunctionMode())  # under any mode, a rolled loop calls its modules again
            self(*inputs)
        return list(calls.values())

    def load_weights(self, path: Path) -> None:
        self.model.load_state_dict(torch.load(path, weights_only=True))

    def declared_free(self) -> Places:
        return []

    def parameter_sizes(self) -> list[int]:
        return [parameter.numel() for parameter in self.model.parameters()]

    @contextmanager
    def in_training(self) -> Iterator[None]:
        """Put the model into training mode for the block, and its statistics back afterwards."""
        kept = [(buffer, buffer.clone()) for buffer in self.buffers()]
        try:
            self.train()
            yield
        finally:
            self.eval()
            with torch.no_grad():
                for buffer, before in kept:
                    buffer.copy_(before)


def job_parts(factory: Factory, returned: Any) -> JobParts:
    return JobParts.of(factory, returned, nn.Module, "torch.nn.Module").with_pipelines(as_loader)


def call_factory(factory: Factory) -> Any:
    """Return what the factory makes. It is seeded, so that every process gets the same."""
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)
    with gpu_requests_ignored():
        return factory.call()


def as_arguments(model: nn.Module, inputs: Any) -> Any:
    """Return a batch's inputs as an example. A model that takes one argument gets all of them in that."""
    parameters = inspect.signature(_unwrapped(model).forward).parameters
    takes_one = len(parameters) == 1 and all(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters.values())
    if isinstance(inputs, Mapping):
        return (inputs,) if takes_one and inputs.keys() != parameters.keys() else inputs
    return (inputs,) if takes_one and isinstance(inputs, tuple | list) and len(inputs) > 1 else inputs


def load_user_model(factory: Factory, weights: WeightsFile | None = None, returned: Any = None) -> UserModel:
    """Load the weights into the model that the factory has `returned`, or else makes now."""
    program = UserModel(factory, call_factory(factory) if returned is None else returned)
    program.run_example("Running the model on its example")
    if weights:
        with start_folder.visit():
            program.notes += load_weights(program.model, weights.path, weights.key, weights.allow_pickle)
    return program


def _unwrapped(model: Any) -> Any:
    """Return the module inside any wrappers from DataParallel and torch.compile."""
    while True:
        if compat.is_compiled(model):
            model = compat.uncompiled(model)
        elif isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        else:
            return model


def _as_tuple(example: Any) -> tuple[Any, ...]:
    return tuple(example) if type(example) in (tuple, list) else (example,)


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, Tensor | np.ndarray):
        return value
    tensor = torch.as_tensor(value).detach().cpu()
    return tensor.float() if tensor.is_floating_point() else tensor
