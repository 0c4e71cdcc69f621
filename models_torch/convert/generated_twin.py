"""A user's torch model fed with flat examples: as a twin, and in float64 as the reference."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from harness.errors import InputError
from harness.model.cases import load_groups, save_groups
from harness.model.factory_source import UserSource
from harness.model.generated_workload import GENERATED_WORKLOAD, PLACES_FILE, Packed, UserSettings, layout_of, targets
from harness.workers.task_loop import Context
from harness.workloads.contract import Slot, Twin
from harness.workloads.description import Tensors
from harness.workloads.reference import near_zero
from models_torch import layer_map
from models_torch.convert.user_model import UserModel, load_user_model

_LOSSES = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "cross-entropy": F.cross_entropy,
    "bce": F.binary_cross_entropy_with_logits,
}
_DROPOUTS = {name: getattr(F, name) for name in ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")}
_ATTENTION = F.scaled_dot_product_attention


class _Fed(nn.Module):
    def __init__(self, program: UserModel, inputs: list[Packed], first_only: bool) -> None:
        super().__init__()
        self.program, self.first_only = program, first_only
        self.inputs = [
            (packed, None if packed.dtype == "float32" else getattr(torch, packed.dtype)) for packed in inputs
        ]

    def forward(self, x: Tensor) -> Tensor:
        """All float outputs end to end; or the first alone, with its last axis kept."""
        flat, inputs = x.flatten(1), []
        for packed, dtype in self.inputs:
            part = flat[:, packed.start : packed.start + math.prod(packed.shape)].reshape(-1, *packed.shape)
            part = part[0] if packed.batch_axis is None else part.movedim(0, packed.batch_axis)
            inputs.append((part.to(dtype) if dtype else part).contiguous())
        outputs = [output for output in self.program(*inputs) if output.is_floating_point()]
        if not outputs:
            raise InputError("The model has no float output to take a loss of. Return its logits.")
        if self.first_only:
            return outputs[0].reshape(-1, outputs[0].shape[-1])
        return torch.cat([output.flatten() for output in outputs]) if len(outputs) > 1 else outputs[0].flatten()


def twin(settings: UserSettings, mode: str) -> Twin:
    layout, program = layout_of(settings), load_user_model(UserSource(settings.factory))
    model, places = program.model, load_file(Path(settings.folder, PLACES_FILE))
    _allow_dropout(model, settings.dropout)
    trained = {variable.tensor for variable in layout.variables.values() if variable.trained}
    folded = {variable.folded for variable in layout.variables.values()}
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in trained)
        if name in folded:
            nn.init.zeros_(parameter)
    fed = _Fed(program, layout.inputs, settings.loss == "cross-entropy").train()

    @functools.cache
    def wanted(shape: tuple[int, ...], like: tuple[Any, Any]) -> Tensor:
        return torch.tensor(targets(settings.loss, shape)).to(*like)

    def loss(outputs: Tensor, batch: dict[str, Tensor]) -> Tensor:
        return _LOSSES[settings.loss](outputs, wanted(tuple(outputs.shape), (outputs.device, outputs.dtype)))  # type: ignore[operator]

    def slots() -> dict[str, Slot]:
        tensors = dict([*model.named_parameters(), *model.named_buffers()])
        return {
            name: Slot(tensors[each.tensor], functools.partial(np.take, indices=places[name]))
            for name, each in layout.variables.items()
        }

    return Twin(fed, loss, slots=slots)


def _allow_dropout(model: nn.Module, allowed: bool) -> None:
    """For this whole process, since a model may call the functions itself."""

    def attention(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0, *more: Any, **named: Any
    ) -> Tensor:
        return _ATTENTION(query, key, value, attn_mask, 0.0, *more, **named)

    for name, function in _DROPOUTS.items():
        setattr(F, name, function if allowed else lambda input, *_, **__: input)
    F.scaled_dot_product_attention = _ATTENTION if allowed else attention
    for layer in () if allowed else model.modules():
        if isinstance(layer, nn.RNNBase):
            layer.dropout = 0.0


class _Watched(TorchFunctionMode):
    """Keeps a model that casts to float32 in the wanted precision, and counts its ReLUs that are near zero."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.near_ties = dtype, 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "relu" in getattr(func, "__name__", "") and isinstance(args[0], Tensor):
            self.near_ties += near_zero(args[0].detach().numpy())
        if func is Tensor.float:
            return args[0].to(self.dtype)
        result = func(*args, **(kwargs or {}))
        return result.to(self.dtype) if isinstance(result, Tensor) and result.dtype == torch.float32 else result


def reference_pass(
    made: Twin, factory: Any, weights: Tensors, x: np.ndarray, training: bool
) -> tuple[dict[str, Tensors], dict[str, Any]]:
    batch, model = torch.from_numpy(x), made.model
    model.to(batch.dtype).train(training).zero_grad()
    assert made.slots is not None
    slots = made.slots()
    layer_map.write(slots, weights)
    with factory.blamed(f"Training it in {batch.dtype}"), _Watched(batch.dtype) as watched:
        outputs = model(batch)
    loss = made.loss(outputs, {})
    trained = {name: slot for name, slot in slots.items() if slot.variable.requires_grad}
    if training:
        loss.backward()
    gradients = {
        name: Slot(torch.zeros_like(slot.variable) if slot.variable.grad is None else slot.variable.grad, slot.layout)
        for name, slot in trained.items()
    }
    given = {
        "outputs": {"outputs": outputs.detach().numpy()},
        "gradients": layer_map.read(gradients),
        "statistics": layer_map.read({name: slot for name, slot in slots.items() if name not in trained}),
    }
    return given, {"loss": loss.item(), "near_ties": watched.near_ties}


def serve_reference(context: Context, settings: dict[str, Any]) -> None:
    """One pass for each message, until the worker is ended."""
    own = GENERATED_WORKLOAD.defaults.changed({**settings, "dropout": False})
    made, folder, factory = twin(own, "eager"), Path(own.folder), UserSource(own.factory).parsed
    while message := context.receive():
        asked = load_groups(folder / "asked.npz")
        given, facts = reference_pass(made, factory, asked["weights"], asked["batch"]["x"], message["training"])
        save_groups(folder / "given.npz", given)
        context.emit(facts)
