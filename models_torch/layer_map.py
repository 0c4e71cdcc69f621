"""The table of where each kind of torch layer keeps its weights, and reading and writing them in the neutral layouts.

Checkpoints and the inspection of hand-written models both use this table.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness.model import layouts
from harness.model.layer_trace import map_trace
from harness.workloads.contract import LayerCall, Slot, Trace
from harness.workloads.description import Tensors
from models_torch import compat

Slots = dict[str, Slot]


class Kind(StrEnum):
    """The kinds of layer that both frameworks have. The values are the words that reports use."""

    DENSE = "dense"
    CONVOLUTION = "convolution"
    EMBEDDING = "embedding"
    BATCH_NORM = "batch norm"
    LAYER_NORM = "layer norm"
    GROUP_NORM = "group norm"
    ATTENTION = "attention"
    LSTM = "lstm"
    GRU = "gru"
    RNN = "rnn"


def _dense(layer: Any) -> Slots:
    return {"kernel": Slot(layer.weight, layouts.dense_kernel), "bias": Slot(layer.bias)}


def _convolution(layer: Any) -> Slots:
    return {"kernel": Slot(layer.weight, layouts.convolution_kernel), "bias": Slot(layer.bias)}


def _embedding(layer: Any) -> Slots:
    return {"embeddings": Slot(layer.weight)}


def _norm(layer: Any) -> Slots:
    attributes = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
    return {role: Slot(getattr(layer, attribute, None)) for role, attribute in attributes.items()}


def _attention(layer: Any) -> Slots:
    """torch packs the three input projections into one tensor, unless keys or values have a width of their own."""
    found = {}
    for index, part in enumerate(("query", "key", "value")):
        third = functools.partial(_third, index)
        if layer.in_proj_weight is None:
            found[f"{part}_kernel"] = Slot(getattr(layer, f"{part[0]}_proj_weight"), layouts.dense_kernel)
        else:
            found[f"{part}_kernel"] = Slot(layer.in_proj_weight, third)
        found[f"{part}_bias"] = Slot(layer.in_proj_bias, third)
    return found | {f"output_{role}": slot for role, slot in _dense(layer.out_proj).items()}


def _third(index: int, packed: np.ndarray) -> np.ndarray:
    return layouts.dense_kernel(np.split(packed, 3)[index])


def _recurrent(layer: Any, suffix: str = "") -> Slots:
    layout = layouts.recurrent_weight(str(kind_of(layer)))
    stems = {"kernel": "weight_ih", "recurrent_kernel": "weight_hh", "bias": "bias_ih", "recurrent_bias": "bias_hh"}
    return {role: Slot(getattr(layer, stem + suffix, None), layout) for role, stem in stems.items()}


class _Row(NamedTuple):
    classes: Any
    slots: Callable[..., Slots]
    """Returns a layer's slots by role. The slot of a weight that the layer lacks has None as its variable."""


_TABLE = {
    Kind.DENSE: _Row(nn.Linear, _dense),
    Kind.CONVOLUTION: _Row(compat.Convolution, _convolution),
    Kind.EMBEDDING: _Row(nn.Embedding, _embedding),
    Kind.BATCH_NORM: _Row(compat.BatchNorm, _norm),
    Kind.LAYER_NORM: _Row(nn.LayerNorm, _norm),
    Kind.GROUP_NORM: _Row(nn.GroupNorm | compat.InstanceNorm, _norm),
    Kind.ATTENTION: _Row(nn.MultiheadAttention, _attention),
    Kind.LSTM: _Row(nn.LSTM | nn.LSTMCell, _recurrent),
    Kind.GRU: _Row(nn.GRU | nn.GRUCell, _recurrent),
    Kind.RNN: _Row(nn.RNN | nn.RNNCell, _recurrent),
}


def kind_of(module: nn.Module) -> Kind | None:
    """Return the module's kind, or None if the table has no row for it."""
    return next((kind for kind, row in _TABLE.items() if isinstance(module, row.classes)), None)


def layer_slots(module: nn.Module) -> dict[str, Slots]:
    """Return the slots of each neutral layer in a module, by the suffix that the layer adds to the module's name.

    Most modules are one layer, with the suffix "". A recurrent module has a layer for each level and direction, such
    as `_l1_reverse`. In a module of no known kind, each parameter of its own is a layer, such as `.scale`.
    """
    kind = kind_of(module)
    if kind is None:
        return {
            f".{name}": {"value": Slot(value, np.squeeze)} for name, value in module.named_parameters(recurse=False)
        }
    slots_of = _TABLE[kind].slots
    if not isinstance(module, nn.RNNBase):
        return {"": _present(slots_of(module))}
    directions = ("", "_reverse") if module.bidirectional else ("",)
    suffixes = [f"_l{level}{direction}" for level in range(module.num_layers) for direction in directions]
    if len(suffixes) == 1:
        return {"": _present(slots_of(module, suffixes[0]))}
    return {suffix: _present(slots_of(module, suffix)) for suffix in suffixes}


def _present(found: Slots) -> Slots:
    return {role: slot for role, slot in found.items() if slot.variable is not None}


def is_channels_first(module: nn.Module) -> bool:
    """Return whether the module has its channels on axis 1, where the neutral form has them last."""
    return kind_of(module) in (Kind.CONVOLUTION, Kind.BATCH_NORM, Kind.GROUP_NORM)


def named_layers(model: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Yield a twin's layers with their names in a checkpoint. They are the outermost modules with their own tensors."""
    for name, child in model.named_children():
        if [*child.parameters(recurse=False), *child.buffers(recurse=False)]:
            yield prefix + name, child
        else:
            yield from named_layers(child, f"{prefix}{name}_")


def slots(model: nn.Module) -> Slots:
    """Return the slots of a hand-written twin, under their names in a checkpoint: `LAYER.ROLE`."""
    found = {}
    for name, layer in named_layers(model):
        for role, slot in _checkpoint_slots(layer).items():
            found[f"{name}.{role}"] = slot
    return found


def _checkpoint_slots(layer: Any) -> Slots:
    """Return the table's slots for one layer of a twin, with the exceptions that the checkpoint format makes."""
    kind = kind_of(layer)
    if kind is None:  # such as the quantiser, with its codebook
        return {name: Slot(tensor) for name, tensor in (*layer.named_parameters(), *layer.named_buffers())}
    found = layer_slots(layer)[""]
    if kind is Kind.LSTM:  # Keras's LSTM has one bias, so a twin keeps torch's second at zero
        del found["recurrent_bias"]
    if kind is Kind.CONVOLUTION and layer.groups > 1:
        found["kernel"] = Slot(layer.weight, _depthwise_kernel)
    return found


def _depthwise_kernel(weight: np.ndarray) -> np.ndarray:
    """Return (taps, channels): each group has one input, and a checkpoint leaves that axis out."""
    return layouts.convolution_kernel(weight)[..., 0, :]


def read(found: Slots) -> Tensors:
    """Return a copy of each slot's tensor, in its neutral layout."""
    return {name: slot.read(slot.variable.detach().cpu().numpy()) for name, slot in found.items()}


@torch.no_grad()
def write(found: Slots, tensors: Tensors) -> None:
    """Fill each slot with the neutral tensor of the same name."""
    for name, slot in found.items():
        stored = slot.variable.detach().cpu().numpy()
        slot.variable.copy_(torch.from_numpy(slot.written(stored, tensors[name])))


@contextmanager
def recorded_inputs(model: nn.Module) -> Iterator[Trace]:
    """Inside the block, each call of a named layer appends its name and first input, channels last, to the list."""
    calls: Trace = []
    names = {layer: name for name, layer in named_layers(model)}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].transpose(1, 2) if is_channels_first(layer) else inputs[0]
        calls.append(LayerCall(names[layer], inputs=x))

    hooks = [layer.register_forward_pre_hook(record) for layer in names]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


@torch.no_grad()
def layer_inputs(model: nn.Module, x: Tensor) -> Trace:
    """Run the model on `x`, and return the name and input of each layer call, in order."""
    with recorded_inputs(model) as calls:
        model(x)
    return as_arrays(calls)


def as_arrays(trace: Trace) -> Trace:
    """Return the trace with float arrays in the place of its tensors."""
    return map_trace(lambda tensor: tensor.detach().double().cpu().numpy(), trace)
