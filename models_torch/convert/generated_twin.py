"""The torch twin of a user's model in a comparison: that model itself, or the one generated from it."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from harness.errors import InputError, Unavailable
from harness.model.factory import Factory
from harness.model.generated_job import TwinWeights
from harness.model.generated_workload import (
    PLACES_FILE,
    WEIGHTS_FILE,
    GeneratedSettings,
    GeneratedWorkload,
    ModelInput,
    Variable,
    fixed_targets,
)
from harness.workloads.contract import Slot, Trace, Twin
from models_torch import layer_map
from models_torch.convert.call_log import DROPOUTS
from models_torch.convert.generated_model import GeneratedModel
from models_torch.convert.user_model import UserModel
from models_torch.loops.compiling import compiler_options
from models_torch.loops.rolling.rolled_forward import roll_in_place
from models_torch.loops.scan import SCAN_MODES
from models_torch.twins.augmentation_layer import AugmentationLayer
from models_torch.twins.losses import lean_squared_error

_LOSSES: dict[str, Any] = {
    "mse": F.mse_loss,
    "l1": F.l1_loss,
    "cross-entropy": F.cross_entropy,
    "bce": F.binary_cross_entropy_with_logits,
}
_ATTENTION = F.scaled_dot_product_attention


class _BatchModel(nn.Module):
    """Takes a batch's inputs, and gives the one tensor that the loss is taken of."""

    def __init__(self, program: UserModel, inputs: list[ModelInput], first_only: bool) -> None:
        super().__init__()
        self.program = program
        self.batch_axes = [each.batch_axis for each in inputs]
        self.first_only = first_only

    def forward(self, inputs: list[Tensor]) -> Tensor:
        """Return all float outputs end to end, or the first alone with its last axis kept."""
        outputs = [output for output in self.program(*self._arranged(inputs)) if output.is_floating_point()]
        if not outputs:
            raise InputError("The model has no float output to take a loss of. Return its logits.")
        if self.first_only:
            return outputs[0].reshape(-1, outputs[0].shape[-1])
        return torch.cat([output.flatten() for output in outputs]) if len(outputs) > 1 else outputs[0].flatten()

    @torch.no_grad()
    def trace(self, inputs: list[Tensor]) -> Trace:
        return layer_map.as_arrays(self.program.traced(*self._arranged(inputs)))

    def _arranged(self, inputs: list[Tensor]) -> list[Tensor]:
        """Return the inputs with their batch where the model wants it."""
        pairs = zip(inputs, self.batch_axes, strict=True)
        return [x[0] if axis is None else x.movedim(0, axis).contiguous() for x, axis in pairs]


class _LossModel(nn.Module):
    """Takes a job's batch, and gives its loss."""

    def __init__(self, program: UserModel) -> None:
        super().__init__()
        self.program = program

    def forward(self, batch: list[Tensor]) -> Any:
        return self.program(*batch)[-1]

    @torch.no_grad()
    def outputs(self, batch: list[Tensor]) -> list[np.ndarray]:
        was_training = self.training
        outputs = self.eval().program(*batch)[:-1]
        self.train(was_training)
        return [output.double().cpu().numpy() for output in outputs]

    @torch.no_grad()
    def trace(self, batch: list[Tensor]) -> Trace:
        return layer_map.as_arrays(self.program.traced(*batch))


def describe(folder: Path, factory: Factory) -> TwinWeights:
    """Generate the twin of the graph in the folder, and save its first weights there, with their places in Keras's."""
    program = GeneratedModel.load(folder, factory)
    state = program.model.state_dict()
    origins = {name: origin for name, origin in program.source.origins.items() if origin.is_variable}
    save_file({name: state[name].numpy() for name in origins}, folder / WEIGHTS_FILE)
    save_file({name: np.array(origin.places, order="C") for name, origin in origins.items()}, folder / PLACES_FILE)
    variables = {
        name: Variable(origin.places.shape, origin.node[1:], origin.is_trained, folded=None)
        for name, origin in origins.items()
    }
    return TwinWeights(variables, program.has_dropout)


def generated_twin(workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the model that is written from the graph of the user's Keras model."""
    program = GeneratedModel.load(workload.folder, workload.factory)

    def slots() -> dict[str, Slot]:
        tensors = program.model.state_dict(keep_vars=True)
        return {name: Slot(tensors[name]) for name in workload.variables}

    return _twin(program, slots, workload, settings, mode)


def users_twin(workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the user's model, set to train the very weights that its Keras twin has."""
    program, factory_s = workload.users_program("torch")
    return dataclasses.replace(twin_of(program, workload, settings, mode), factory_s=factory_s)


def twin_of(program: UserModel, workload: GeneratedWorkload, settings: GeneratedSettings, mode: str) -> Twin:
    """Return the user's model with their optimiser and pipeline, set to train the workload's weights."""
    model = program.model
    trained = {variable.tensor for variable in workload.variables.values() if variable.trained}
    folded = {variable.folded for variable in workload.variables.values()}
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name in trained)
        if name in folded:
            nn.init.zeros_(parameter)

    def slots() -> dict[str, Slot]:
        return workload.slots_in(dict([*model.named_parameters(), *model.named_buffers()]))

    parts = program.parts
    own = (parts.optimizer, parts.scheduler) if workload.keeps_own_optimiser(settings) else None
    return dataclasses.replace(_twin(program, slots, workload, settings, mode), own_optimiser=own, pipeline=parts.data)


def _twin(
    program: UserModel,
    slots: Callable[[], dict[str, Slot]],
    workload: GeneratedWorkload,
    settings: GeneratedSettings,
    mode: str,
) -> Twin:
    _allow_dropout(program.model, settings.dropout)
    twin = _training_twin(program, slots, workload, settings, mode)
    if mode == "fused":
        if program.names_float64:
            raise Unavailable("The fused kernel computes in float32 alone, and the model's code names float64.")
    elif mode not in SCAN_MODES or not workload.rolls_loops or program.names_float64:
        return twin
    example = program.tensors(program.example)
    if not roll_in_place(program, example, SCAN_MODES[mode], program.factory, twin.notes.append):
        return twin
    return dataclasses.replace(twin, flags=compiler_options() if mode == "compile" else {})


def _training_twin(
    program: UserModel,
    slots: Callable[[], dict[str, Slot]],
    workload: GeneratedWorkload,
    settings: GeneratedSettings,
    mode: str,
) -> Twin:
    modules = [(module, name) for name, module in program.model.named_modules()]
    loss_function = lean_squared_error if (mode, settings.loss) == ("fused", "mse") else _LOSSES[settings.loss]
    if workload.training:
        job = _LossModel(program).train()
        return Twin(
            job,
            lambda loss, batch: loss,
            model_input=workload.model_input,
            slots=slots,
            trace=job.trace,
            modules=lambda: modules,
            outputs=lambda batch: workload.joined_outputs(job.outputs(batch)),
        )

    @functools.cache
    def targets(shape: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
        return torch.tensor(fixed_targets(settings.loss, shape)).to(device, dtype)

    def loss(outputs: Tensor, batch: dict[str, Tensor]) -> Any:
        return loss_function(outputs, targets(tuple(outputs.shape), outputs.device, outputs.dtype))

    whole = _BatchModel(program, workload.inputs, first_only=settings.loss == "cross-entropy").train()
    return Twin(whole, loss, model_input=workload.model_input, slots=slots, trace=whole.trace, modules=lambda: modules)


def _allow_dropout(model: nn.Module, allowed: bool) -> None:
    """Turn dropout on or off. That holds for the whole process, since a model may call the functions itself."""
    for function in DROPOUTS:
        setattr(F, function.__name__, function if allowed else _no_dropout)
    F.scaled_dot_product_attention = _ATTENTION if allowed else _attention_without_dropout
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase) and not allowed:
            layer.dropout = 0.0
        elif isinstance(layer, AugmentationLayer):
            layer.is_enabled = allowed


def _no_dropout(input: Tensor, *args: Any, **named: Any) -> Tensor:
    return input


def _attention_without_dropout(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0, *more: Any, **named: Any
) -> Tensor:
    return _ATTENTION(query, key, value, attn_mask, 0.0, *more, **named)
