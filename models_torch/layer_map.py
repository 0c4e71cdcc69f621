"""A torch model's tensors under their neutral names and layouts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.workloads.contract import LayerInputs, Slot
from harness.workloads.description import Tensors


def named_layers(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The layers that have a neutral name: the outermost modules with tensors of their own."""
    for name, child in model.named_children():
        if [*child.parameters(recurse=False), *child.buffers(recurse=False)]:
            yield prefix + name, child
        else:
            yield from named_layers(child, f"{prefix}{name}_")


def slots(model: nn.Module) -> dict[str, Slot]:
    return {f"{name}.{role}": slot for name, layer in named_layers(model) for role, slot in layer_slots(layer).items()}


def layer_slots(layer: Any) -> dict[str, Slot]:
    match layer:
        case nn.Conv1d() if layer.groups > 1:
            return {"kernel": Slot(layer.weight, lambda array: array[:, 0].T)}
        case nn.Linear() | nn.Conv1d():
            return {"kernel": Slot(layer.weight, np.transpose)} | (
                {} if layer.bias is None else {"bias": Slot(layer.bias)}
            )
        case nn.Embedding():
            return {"embeddings": Slot(layer.weight)}
        case nn.LayerNorm():
            return {"gamma": Slot(layer.weight), "beta": Slot(layer.bias)}
        case nn.BatchNorm1d():
            statistics = {"moving_mean": Slot(layer.running_mean), "moving_variance": Slot(layer.running_var)}
            return {"gamma": Slot(layer.weight), "beta": Slot(layer.bias), **statistics}
        case nn.LSTM():
            kernels = {"kernel": layer.weight_ih_l0, "recurrent_kernel": layer.weight_hh_l0}
            return {role: Slot(weight, np.transpose) for role, weight in kernels.items()} | {
                "bias": Slot(layer.bias_ih_l0)
            }
        case nn.GRU():
            tensors = {
                "kernel": "weight_ih",
                "recurrent_kernel": "weight_hh",
                "bias": "bias_ih",
                "recurrent_bias": "bias_hh",
            }
            return {role: Slot(getattr(layer, f"{name}_l0"), update_gate_first) for role, name in tensors.items()}
        case nn.MultiheadAttention():
            found = {}
            for third, part in enumerate(("query", "key", "value")):
                for role, packed in (("kernel", layer.in_proj_weight), ("bias", layer.in_proj_bias)):
                    found[f"{part}_{role}"] = Slot(packed, lambda array, third=third: np.split(array, 3)[third].T)  # type: ignore[misc]
            return found | {f"output_{role}": slot for role, slot in layer_slots(layer.out_proj).items()}
    return {name: Slot(buffer) for name, buffer in layer.named_buffers()}


def update_gate_first(array: np.ndarray) -> np.ndarray:
    """torch orders a GRU's gates reset, update, new; the neutral order is Keras's update, reset, new."""
    reset, update, new = np.split(array, 3)
    return np.concatenate([update, reset, new]).T


def read(found: dict[str, Slot]) -> Tensors:
    return {name: slot.read(slot.variable.detach().cpu().numpy()) for name, slot in found.items()}


@torch.no_grad()
def write(found: dict[str, Slot], tensors: Tensors) -> None:
    for name, slot in found.items():
        slot.variable.copy_(torch.from_numpy(slot.written(slot.variable.detach().cpu().numpy(), tensors[name])))


@contextmanager
def recorded_inputs(model: nn.Module) -> Iterator[list[tuple[str, Tensor]]]:
    """Inside the block, each call of a named layer appends its name and first input, channels last, to the list."""
    calls: list[tuple[str, Tensor]] = []
    names = {layer: name for name, layer in named_layers(model)}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        channels_first = isinstance(layer, nn.Conv1d | nn.BatchNorm1d)
        calls.append((names[layer], inputs[0].transpose(1, 2) if channels_first else inputs[0]))

    hooks = [layer.register_forward_pre_hook(record) for layer in names]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def layer_inputs(model: nn.Module, x: Tensor) -> LayerInputs:
    with recorded_inputs(model) as calls:
        model(x)
    return [(name, inputs.float().cpu().numpy()) for name, inputs in calls]
