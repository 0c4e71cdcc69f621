"""Describing a hand-written torch model layer by layer, so that it can be matched with a Keras one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from harness.model.layer_matching import Layer, Place
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_torch import compat, layer_map
from models_torch.convert.call_log import log_training_calls
from models_torch.convert.user_model import UserModel
from models_torch.layer_map import Kind
from models_torch.twins.augmentation_layer import AugmentationLayer

# The functions without weights that can explain why two models differ.
_NOTABLE_FUNCTIONS = re.compile(r"elu|ilu|tanh|sigmoid|soft|swish|mish|pool|pad|flatten|mean|interpolate")


class Inspection:
    """A user's torch model behind the `Inspected` protocol."""

    def __init__(self, program: UserModel) -> None:
        self.program = program
        self.example = program.example
        self.notes = program.notes
        self.run = program.run
        self.slots: dict[str, layer_map.Slots] = {}
        """By layer, once `layers` has run."""

    def layers(self, inputs: Tensors) -> list[Layer]:
        """Run the model, and return its layers in the order of their first calls, and then those that had none."""
        by_module = {module: self._layers_of(name, module) for name, module in _modules(self.program.model, "")}
        recorder = _Recorder(self.program, by_module)
        with ExitStack() as hooks:
            for module in filter(layer_map.kind_of, by_module):
                hooks.enter_context(module.register_forward_pre_hook(recorder.before_module))
                hooks.enter_context(module.register_forward_hook(recorder.after_module, with_kwargs=True))
            with recorder:
                self.run(inputs)
        uncalled = [layer for layers in by_module.values() for layer in layers if layer not in recorder.called]
        return [layer for layer in (*recorder.called, *uncalled) if layer.shapes]

    def _layers_of(self, name: str, module: nn.Module) -> list[Layer]:
        layers = []
        for suffix, slots in layer_map.layer_slots(module).items():
            layer_name = (name + suffix).strip(".")
            self.slots[layer_name] = slots
            shapes = {role: _neutral_shape(slot) for role, slot in slots.items()}
            layers.append(Layer(layer_name, _kind_name(module), shapes, _settings(module)))
        return layers

    def operations(self) -> dict[str, nn.Module]:
        modules = _modules(self.program.model, "")
        found = {layer.name: module for name, module in modules for layer in self._layers_of(name, module)}
        return {name: module for name, module in found.items() if layer_map.kind_of(module)}

    def change(self, name: str, settings: Mapping[str, Any]) -> None:
        module: Any = self.operations()[name]
        for key, value in settings.items():
            if key == "padding":
                sides = [side for pair in reversed(value) for side in pair]
                module.padding = (0,) * len(value)
                module.register_forward_pre_hook(lambda _, inputs, sides=sides: F.pad(inputs[0], sides))
            else:
                setattr(module, "eps" if key == "epsilon" else key, value)

    def places(self, name: str) -> dict[str, Place]:
        model = self.program.model
        names = {tensor: own for own, tensor in (*model.named_parameters(), *model.named_buffers())}
        slots = self.slots[name].items()
        return {role: Place.of(slot, names[slot.variable], slot.variable.requires_grad) for role, slot in slots}

    def own_tensors(self) -> tuple[Tensors, list[str]]:
        named = [*self.program.model.named_parameters(), *self.program.model.named_buffers()]
        slots = {name: Slot(tensor) for name, tensor in named if tensor.is_floating_point()}
        return layer_map.read(slots), [name for name, tensor in named if tensor.requires_grad]

    def buffers(self) -> list[Layer]:
        saved = self.program.model.state_dict()
        found = []
        for prefix, module in _modules(self.program.model, ""):
            for name, buffer in module.named_buffers(prefix, recurse=False):
                if name in saved and not layer_map.kind_of(module) and not isinstance(module, AugmentationLayer):
                    self.slots[name] = {"value": Slot(buffer, np.squeeze)}
                    found.append(Layer(name, "buffer", {"value": _neutral_shape(self.slots[name]["value"])}))
        return found

    def dropout_rates(self) -> list[float]:
        """Return the different rates at which the model drops values in training, smallest first."""
        modules = list(self.program.modules())
        log = log_training_calls(self.program, self.example)
        rates = log.rates if log else [module.p for module in modules if isinstance(module, nn.Dropout)]
        rates += [module.dropout for module in modules if isinstance(module, nn.MultiheadAttention | nn.RNNBase)]
        return sorted({round(rate, 6) for rate in rates if rate})

    def augmentations(self) -> list[str]:
        layers = [module for module in self.program.model.modules() if isinstance(module, AugmentationLayer)]
        return [wanted for layer in layers for wanted in layer.augmenter.spec.wanted]

    def read(self, name: str) -> Tensors:
        return layer_map.read(self.slots[name])

    def write(self, name: str, tensors: Tensors) -> None:
        layer_map.write(self.slots[name], tensors)

    def save(self, folder: Path) -> list[str]:
        """Write the model's state dict into the folder, and return the file's name in a list."""
        torch.save(dict(self.program.model.state_dict()), folder / "model.pt")
        return ["model.pt"]


def _modules(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module]]:
    """Yield the module and all below it with their names, without looking inside those of a known kind."""
    if layer_map.kind_of(module):
        yield name or "model", module
        return
    yield name, module
    for key, child in module.named_children():
        yield from _modules(child, f"{name}.{key}".strip("."))


def _neutral_shape(slot: Slot) -> tuple[int, ...]:
    without_memory = np.broadcast_to(np.int8(0), slot.variable.shape)
    return slot.layout(without_memory).shape


def _kind_name(module: nn.Module) -> str:
    kind = layer_map.kind_of(module)
    if kind is None:
        return "parameter"
    return f"transposed {kind}" if getattr(module, "transposed", False) else str(kind)


def _settings(module: Any) -> dict[str, Any]:
    """Return the settings that must agree for the layer to compute the same in both frameworks."""
    match layer_map.kind_of(module):
        case Kind.CONVOLUTION:
            sides = [list(pair) for pair in compat.convolution_padding(module)]
            padding = sides if module.padding_mode == "zeros" else f"{sides} by {module.padding_mode}"
            return {"stride": list(module.stride), "dilation": list(module.dilation), "padding": padding}
        case Kind.BATCH_NORM:
            return {"epsilon": module.eps, "momentum": module.momentum}
        case Kind.LAYER_NORM:
            return {"epsilon": module.eps}
        case Kind.GROUP_NORM:
            groups = module.num_groups if isinstance(module, nn.GroupNorm) else module.num_features
            return {"epsilon": module.eps, "groups": groups}
        case Kind.ATTENTION:
            return {"heads": module.num_heads}
        case Kind.LSTM:
            return {"activation": "tanh", "gate activation": "sigmoid"}
        case Kind.GRU:
            return {"activation": "tanh", "gate activation": "sigmoid", "reset_after": True}
        case Kind.RNN:
            return {"activation": module.nonlinearity}
    return {}


class _Recorder(TorchFunctionMode):
    """Fills in the layers during one run: where each is called, what ran before it, and what it took and gave."""

    def __init__(self, program: UserModel, by_module: dict[nn.Module, list[Layer]]) -> None:
        super().__init__()
        self.factory = program.factory
        self.by_module = by_module
        self.called: list[Layer] = []
        self.since_last_layer: list[str] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if _NOTABLE_FUNCTIONS.search(name):
            self.since_last_layer.append(name)
        return func(*args, **(kwargs or {}))

    def before_module(self, module: nn.Module, args: Any) -> None:
        for layer in self.by_module[module]:
            if layer not in self.called:
                self.called.append(layer)
                layer.before = self.since_last_layer
                layer.place = self.factory.here()
                self.since_last_layer = []

    def after_module(self, module: nn.Module, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.since_last_layer = []
        first_input = [*args, *kwargs.values()][0]
        if isinstance(first_input, Tensor):  # and not a packed sequence
            _record_call(module, self.by_module[module], first_input, result)


def _record_call(module: nn.Module, layers: list[Layer], first_input: Tensor, result: Any) -> None:
    """Count one call's work in the module's layers, and keep the arrays that they are compared on."""
    inputs = _channels_last(module, first_input)
    outputs = _channels_last(module, _first_tensor(result))
    for index, layer in enumerate(layers):
        layer.count_work(inputs, outputs)
        if isinstance(module, nn.RNNCellBase):  # its last call gives the last state
            layer.seen = {"outputs": outputs}
        elif layer.seen:
            continue
        elif isinstance(module, nn.RNNBase):
            last_states = _first_tensor(result[1])
            layer.seen = {"outputs": np.array(last_states[index].numpy())}
            if index == 0:
                layer.seen["inputs"] = inputs
        else:
            layer.seen = {"inputs": inputs, "outputs": outputs}


def _first_tensor(result: Any) -> Any:
    return result if isinstance(result, Tensor) else result[0]


def _channels_last(module: nn.Module, tensor: Tensor) -> np.ndarray:
    """Return a copy of the module's input or output, with the batch first and the channels last."""
    array = np.array(tensor.detach().numpy())
    if layer_map.is_channels_first(module):
        return np.moveaxis(array, 1, -1)
    if array.ndim == 3 and not getattr(module, "batch_first", True):
        return array.swapaxes(0, 1)
    return array
