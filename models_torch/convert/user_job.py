"""A torch user's job: their model with its loss as one module, and their optimiser in neutral terms."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler

from harness.errors import InputError
from harness.model.factory import Factory
from harness.model.images import TO_CHANNELS_FIRST
from harness.model.job_parts import JobParts
from harness.model.objective import LOSS_OUTPUT, Objective
from harness.model.source import Answered
from harness.workloads.batch_layout import filled, mapped
from harness.workloads.optimiser import Algorithm, Clip, Clipping, Group, Optimiser, no_counterpart, without_steady_end
from models_torch import compat
from models_torch.convert.containers import outputs_in, with_tensors
from models_torch.convert.user_model import UserModel, as_arguments, call_factory, job_parts

_ALGORITHMS = {getattr(optim, algorithm): algorithm for algorithm in Algorithm} | {optim.AdamW: Algorithm.ADAM}
# By torch's name for a setting of a group: ours.
_SETTINGS = {
    **{name: name for name in ("weight_decay", "dampening", "nesterov", "amsgrad", "centered")},
    **{"eps": "epsilon", "alpha": "square_decay", "rho": "square_decay", "decoupled_weight_decay": "decoupled"},
    **{"initial_accumulator_value": "initial_accumulator", "lr_decay": "rate_decay"},
}
_STOCK_LOSSES: dict[str, Any] = {"mse": F.mse_loss, "l1": F.l1_loss, "bce": F.binary_cross_entropy_with_logits}


class UserObjective(UserModel):
    """Takes a batch's arrays, and gives the model's float outputs and then the loss."""

    def __init__(self, factory: Factory, objective: Objective, parts: JobParts) -> None:
        self.layout, batch = objective.recording.layout, objective.example()
        inputs = as_arguments(parts.model, filled(self.layout.inputs, batch))
        super().__init__(factory, dataclasses.replace(parts, example=inputs))
        self.input_count = len(self.example)
        self.example = batch
        self.stock_loss = objective.stock_loss
        self.loss = None if objective.stock_loss else parts.loss
        if isinstance(self.loss, nn.Module):
            self.loss.float().cpu()

    def through(self, model: Any, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        result = self.result_of(model, inputs[: self.input_count])
        outputs = [result] if isinstance(result, Tensor) else compat.tensors_in(result)
        outputs = [output for output in outputs if output.is_floating_point()]
        if not self.output_names:
            self.output_names = [*(f"output_{number}" for number in range(len(outputs))), LOSS_OUTPUT]
        targets = filled(self.layout.targets, dict(zip(self.example, inputs, strict=True)))
        loss = _stock_loss(self.stock_loss, outputs, targets) if self.loss is None else self.loss(result, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            raise InputError(f"The loss of {self.factory} gives {found}. It must give one number, such as the mean.")
        return *outputs, loss.reshape(()) if loss.ndim else loss


def _stock_loss(name: str | None, outputs: list[Tensor], targets: Any) -> Any:
    if not outputs or not isinstance(targets, Tensor):
        raise InputError("A stock loss needs a float output and one target. Add your own 'loss' to the factory's dict.")
    output = outputs[0]
    if name == "cross-entropy":
        classes = output.shape[-1]
        flat = targets.reshape(-1, classes) if targets.is_floating_point() else targets.reshape(-1).long()
        return F.cross_entropy(output.reshape(-1, classes), flat)
    if output.numel() != targets.numel():
        raise InputError(
            f"{name} needs targets like the first output, {tuple(output.shape)}, but they are {tuple(targets.shape)}. "
            "Give fitting targets, choose another --loss, or add your own 'loss' to the factory's dict."
        )
    return _STOCK_LOSSES[str(name)](output, targets.reshape(output.shape).to(output.dtype))


def load_objective(factory: Factory, objective: Objective, returned: Any = None) -> UserObjective:
    parts = job_parts(factory, call_factory(factory) if returned is None else returned)
    program = UserObjective(factory, objective, parts)
    program.run_example("Running the model and its loss on the first batch")
    return program


@torch.no_grad()
def losses_of(program: UserModel, answers: Sequence[Answered]) -> list[float]:
    """Return the job's loss of each answer, which it gets in the form of the model's own result."""
    inputs = program.with_images_in(TO_CHANNELS_FIRST, program.example, program.tensors(answers[0].inputs))
    result = program.result_of(program.model, inputs)
    own = [x for _, x in outputs_in(result)]
    losses = []
    for _, outputs, targets in answers:
        given = [torch.tensor(outputs[name]) for name in program.output_names]
        given = program.with_images_in(TO_CHANNELS_FIRST, program.output_names, given)
        losses.append(float(program.parts.loss(with_tensors(result, own, given), mapped(_as_target, targets))))
    return losses


def _as_target(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray):
        return leaf
    return torch.tensor(leaf, dtype={"i": torch.int64, "u": torch.int64, "f": torch.float32}.get(leaf.dtype.kind))


def loss_name(parts: JobParts) -> str | None:
    if parts.loss is None:
        return None
    return str(getattr(parts.loss, "__name__", type(parts.loss).__name__)).replace("<lambda>", "a lambda")


def has_optimiser(parts: JobParts) -> bool:
    return parts.optimizer is not None


def kind_of_data(data: Any) -> str:
    return type(data).__name__


def is_pipeline(returned: Any) -> bool:
    return isinstance(returned, torch.utils.data.DataLoader)


def optimised_weights(parts: JobParts) -> set[torch.Tensor]:
    """Return the weights that the job's optimiser holds, if it has one."""
    groups = [] if parts.optimizer is None else parts.optimizer.param_groups
    return {weight for group in groups for weight in group["params"]}


def job_notes(parts: JobParts) -> list[str]:
    if parts.optimizer is None:
        return []
    held = optimised_weights(parts)
    if any(parameter.requires_grad and parameter not in held for parameter in parts.model.parameters()):
        return ["The parameters that the optimiser does not hold are frozen, so no arm computes their gradients."]
    return []


def read_optimiser(program: UserModel, steps: int) -> Optimiser | None:
    """Describe the job's optimiser. This runs its scheduler through so many steps, and so uses it up."""
    parts = program.parts
    optimiser, scheduler = parts.optimizer, parts.scheduler
    if optimiser is None:
        return None
    names = {parameter: name for name, parameter in program.model.named_parameters()}
    if lacking := _without_counterpart(optimiser, scheduler, names):
        raise no_counterpart(program.factory, lacking)
    before = [_settings(group) for group in optimiser.param_groups]
    with program.factory.blamed("Stepping its scheduler"):
        history = _scheduled_values(optimiser, scheduler, steps)
    if before != [_settings(group) for group in optimiser.param_groups]:
        raise no_counterpart(program.factory, ["a schedule of other settings than the learning rate and the momentum"])
    groups = []
    for group, settings, values in zip(optimiser.param_groups, before, zip(*history, strict=True), strict=True):
        rates, momenta = map(without_steady_end, zip(*values, strict=True))
        groups.append(Group(tuple((names[each],) for each in group["params"]), rates, momenta, **settings))
    return Optimiser(
        algorithm=_ALGORITHMS[type(optimiser)],
        groups=tuple(groups),
        clipping=_clipping(parts),
        schedule=type(scheduler).__name__ if scheduler else None,
        turns_at=scheduler.T_max if type(scheduler) is lr_scheduler.CosineAnnealingLR else None,
        speed_options=tuple(
            (key, value) for key in ("fused", "foreach") if (value := optimiser.defaults.get(key)) is not None
        ),
    )


def _without_counterpart(optimiser: Any, scheduler: Any, names: dict[nn.Parameter, str]) -> list[str]:
    if type(optimiser) not in _ALGORITHMS:
        return [f"the optimiser {type(optimiser).__name__}"]
    found = []
    if any(group.get("maximize") for group in optimiser.param_groups):
        found.append("maximize=True")
    if any(parameter not in names for group in optimiser.param_groups for parameter in group["params"]):
        found.append("parameters that are not the model's")
    if compat.has_step_hooks(optimiser):
        found.append("a hook on the optimiser's step (to clip, give 'clip_norm' or 'clip_value' in the dict)")
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        found.append("ReduceLROnPlateau, which follows a metric")
    elif scheduler is not None and not isinstance(scheduler, lr_scheduler.LRScheduler):
        found.append(f"the scheduler {type(scheduler).__name__}, which is no LRScheduler")
    elif scheduler is not None and scheduler.optimizer is not optimiser:
        found.append("a scheduler of another optimiser")
    return found


def _settings(group: dict[str, Any]) -> dict[str, Any]:
    settings = {ours: group[key] for key, ours in _SETTINGS.items() if key in group}
    return settings | {"square_decay": float(group["betas"][1])} if "betas" in group else settings


def _scheduled_values(optimiser: optim.Optimizer, scheduler: Any, steps: int) -> list[list[tuple[float, float]]]:
    """Return each group's learning rate and momentum in each step. OneCycleLR ends sooner, and raises after that."""
    history = []
    count = min(steps, getattr(scheduler, "total_steps", steps)) if scheduler else 1
    with warnings.catch_warnings(action="ignore"):  # that no update came first
        for step in range(count):
            if step:
                scheduler.step()
            groups = optimiser.param_groups
            history.append([(float(g["lr"]), float(g.get("betas", [g.get("momentum", 0)])[0])) for g in groups])
    return history


def _clipping(parts: JobParts) -> Clipping | None:
    if parts.clip_norm:
        return Clipping(Clip.GLOBAL_NORM, parts.clip_norm)
    return Clipping(Clip.VALUE, parts.clip_value) if parts.clip_value else None
