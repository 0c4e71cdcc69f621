"""Looking into a hand-written torch model, layer by layer."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.instancenorm import _InstanceNorm
from torch.overrides import TorchFunctionMode

from harness.model.factory_source import UserSource
from harness.model.layer_matching import Layer
from harness.workloads.contract import Slot
from harness.workloads.description import Tensors
from models_torch import layer_map
from models_torch.convert.call_log import training_calls
from models_torch.convert.user_model import UserModel, load_user_model

_KINDS = {
    nn.Linear: "dense",
    _ConvNd: "convolution",
    nn.Embedding: "embedding",
    _BatchNorm: "batch norm",
    nn.LayerNorm: "layer norm",
    nn.GroupNorm | _InstanceNorm: "group norm",
    nn.MultiheadAttention: "attention",
    nn.LSTM | nn.LSTMCell: "lstm",
    nn.GRU | nn.GRUCell: "gru",
    nn.RNN | nn.RNNCell: "rnn",
}
_TELLING = re.compile(r"elu|ilu|tanh|sigmoid|soft|swish|mish|pool|pad|flatten|mean|interpolate")

Unit = tuple[str, dict[str, Slot], dict[str, Any]]
"""A layer's name after its module's, its tensors by role, and its settings."""


class Inspection:
    def __init__(self, program: UserModel) -> None:
        self.program, self.example, self.notes, self.run = program, program.example, program.notes, program.run
        self.slots: dict[str, dict[str, Slot]] = {}

    def layers(self, inputs: Tensors) -> list[Layer]:
        steps, called = _Steps(self.program), list[Layer]()
        by_module: dict[nn.Module, list[Layer]] = {}
        for name, module, kind, units in _known(self.program.model, ""):
            by_module[module] = []
            for suffix, slots, settings in units:
                title = (name + suffix).strip(".")
                slots = self.slots[title] = {role: slot for role, slot in slots.items() if slot.variable is not None}
                shapes = {role: slot.layout(_hollow(slot.variable)).shape for role, slot in slots.items()}
                by_module[module].append(Layer(title, kind, shapes, settings))

        def enter(module: nn.Module, _: Any) -> None:
            for layer in (layer for layer in by_module[module] if layer not in called):
                called.append(layer)
                layer.before, layer.place, steps.names = steps.names, steps.place(), []

        def leave(module: nn.Module, args: Any, named: dict[str, Any], output: Any) -> None:
            steps.names = []
            _record(module, by_module[module], [*args, *named.values()][0], output)

        known = [module for module, layers in by_module.items() if layers and layers[0].kind != "parameter"]
        hooks = [module.register_forward_pre_hook(enter) for module in known]
        hooks += [module.register_forward_hook(leave, with_kwargs=True) for module in known]
        try:
            with steps:
                self.run(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        idle = [layer for layers in by_module.values() for layer in layers if layer not in called]
        return [layer for layer in (*called, *idle) if layer.shapes]

    def dropout_rates(self) -> list[float]:
        log = training_calls(self.program, self.example)
        rates = log.rates if log else [layer.p for layer in self.program.modules() if isinstance(layer, nn.Dropout)]
        rates += [
            layer.dropout for layer in self.program.modules() if isinstance(layer, nn.MultiheadAttention | nn.RNNBase)
        ]
        return sorted({round(rate, 6) for rate in rates if rate})

    def read(self, name: str) -> Tensors:
        return layer_map.read(self.slots[name])

    def write(self, name: str, tensors: Tensors) -> None:
        layer_map.write(self.slots[name], tensors)

    def save(self, folder: Path) -> list[str]:
        torch.save(dict(self.program.model.state_dict()), folder / "model.pt")
        return ["model.pt"]


def inspected(source: UserSource, returned: Any) -> Inspection:
    return Inspection(load_user_model(source, returned))


class _Steps(TorchFunctionMode):
    def __init__(self, program: UserModel) -> None:
        super().__init__()
        self.names: list[str] = []
        self.place = program.factory.here

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _TELLING.search(name := getattr(func, "__name__", "")):
            self.names.append(name)
        return func(*args, **(kwargs or {}))


def _hollow(tensor: Tensor) -> np.ndarray:
    return np.broadcast_to(np.int8(0), tensor.shape)


def _known(module: nn.Module, name: str) -> Iterator[tuple[str, nn.Module, str, list[Unit]]]:
    kind = next((kind for classes, kind in _KINDS.items() if isinstance(module, classes)), None)
    if kind:
        yield (
            name or "model",
            module,
            "transposed " * getattr(module, "transposed", False) + kind,
            list(_units(module, kind)),
        )
        return
    own = module.named_parameters(recurse=False)
    yield name, module, "parameter", [(f".{key}", {"value": Slot(each, np.squeeze)}, {}) for key, each in own]
    for key, child in module.named_children():
        yield from _known(child, f"{name}.{key}".strip("."))


def _units(layer: Any, kind: str) -> Iterator[Unit]:
    if kind in ("lstm", "gru", "rnn"):
        layout = layer_map.update_gate_first if kind == "gru" else np.transpose
        roles = {"kernel": "weight_ih", "recurrent_kernel": "weight_hh", "bias": "bias_ih", "recurrent_bias": "bias_hh"}
        ways = ["", "_reverse"][: 1 + getattr(layer, "bidirectional", False)]
        suffixes = [f"_l{at}{way}" for at in range(getattr(layer, "num_layers", 0)) for way in ways] or [""]
        gates = {"gate activation": "sigmoid"} if kind != "rnn" else {}
        settings = {
            "activation": getattr(layer, "nonlinearity", "tanh"),
            **gates,
            **({"reset_after": True} if kind == "gru" else {}),
        }
        for suffix in suffixes:
            slots = {role: Slot(getattr(layer, name + suffix, None), layout) for role, name in roles.items()}
            yield suffix * (len(suffixes) > 1), slots, settings
    elif kind == "convolution":
        sides = layer._reversed_padding_repeated_twice
        padding: Any = [sides[at : at + 2] for at in range(0, len(sides), 2)][::-1]
        settings = {"stride": list(layer.stride), "dilation": list(layer.dilation)}
        settings |= {"padding": padding if layer.padding_mode == "zeros" else f"{padding} by {layer.padding_mode}"}
        kernel = Slot(layer.weight, lambda array: np.moveaxis(array, (1, 0), (-2, -1)))
        yield "", {"kernel": kernel, "bias": Slot(layer.bias)}, settings
    elif kind.endswith("norm"):
        roles = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
        settings = {"epsilon": layer.eps} | ({"momentum": layer.momentum} if kind == "batch norm" else {})
        settings |= {"groups": getattr(layer, "num_groups", None) or layer.num_features} if kind == "group norm" else {}
        yield "", {role: Slot(getattr(layer, name, None)) for role, name in roles.items()}, settings
    else:
        slots = layer_map.layer_slots(layer)
        if kind == "attention" and layer.in_proj_weight is None:
            slots |= {
                f"{part}_kernel": Slot(getattr(layer, f"{part[0]}_proj_weight"), np.transpose)
                for part in ("query", "key", "value")
            }
        yield "", slots, {"heads": layer.num_heads} if kind == "attention" else {}


def _record(module: Any, layers: list[Layer], given: Any, result: Any) -> None:
    def channels_last(tensor: Tensor) -> np.ndarray:
        array = np.array(tensor.detach().numpy())
        if isinstance(module, _ConvNd | _BatchNorm | nn.GroupNorm | _InstanceNorm):
            return np.moveaxis(array, 1, -1)
        return array.swapaxes(0, 1) if array.ndim == 3 and not getattr(module, "batch_first", True) else array

    first = result if isinstance(result, Tensor) else result[0]
    if not isinstance(given, Tensor):  # a packed sequence
        return
    inputs, outputs = channels_last(given), channels_last(first)
    for at, layer in enumerate(layers):
        layer.count_work(inputs, outputs)
        if isinstance(module, nn.RNNBase):
            states = result[1] if isinstance(result[1], Tensor) else result[1][0]
            layer.seen = layer.seen or {"outputs": np.array(states[at].numpy())} | ({} if at else {"inputs": inputs})
        elif isinstance(module, nn.RNNCellBase):
            layer.seen = {"outputs": outputs}
        else:
            layer.seen = layer.seen or {"inputs": inputs, "outputs": outputs}
