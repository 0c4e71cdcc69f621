"""The optimiser of a user's job in torch: their own, or a stock one that is steered to compute what theirs does."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from harness.errors import Unavailable
from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.optimiser import Algorithm, Clip, Group, Optimiser
from harness.workloads.recorded_job import Purpose, RecordedJob
from models_torch import layer_map
from models_torch.layer_map import Slots
from models_torch.runtime.updater import clip_by_exact_norm, slots_beside

_FUSED_ON = {"cpu": (Algorithm.SGD, Algorithm.ADAM, Algorithm.ADAGRAD), "cuda": (Algorithm.SGD, Algorithm.ADAM)}
# Keras's momentum moves the weights even at a learning rate of 0. In torch, that takes a rate to divide by.
_SMALLEST_RATE = 1e-15


class JobUpdater:
    """Hooks on the optimiser's `step` clip the gradients before it, and advance the schedule after it."""

    def __init__(
        self, job: RecordedJob, own: Any, slots: Slots, fuses: bool, options: Mapping[str, Any] | None
    ) -> None:
        self.recipe = recipe = job.optimiser
        self.slots = slots
        self.steps = 0
        self.parameters = self._parameters_of(list(recipe.groups_by_weight()))
        self.optimiser: optim.Optimizer = own[0] if own else self._stock_optimiser()
        self.scheduler: Any = own[1] if own else None
        self._choose_implementation(fuses, options)
        self._fresh = copy.deepcopy((self.optimiser.state_dict(), self.scheduler and self.scheduler.state_dict()))
        self._last_scheduled = recipe.scheduled_steps - 1
        self._clipped_together = self._sets_to_clip()
        self._gradients: dict[Tensor, Tensor] = {}
        self._is_for_parity = job.purpose is Purpose.PARITY
        if self._is_for_parity:
            self.optimiser.register_step_pre_hook(self._keep_gradients)
        if recipe.clipping:
            self.optimiser.register_step_pre_hook(self._clip)
        if recipe.convention == "tf":
            self.optimiser.register_step_pre_hook(self._follow_keras)
        self.optimiser.register_step_post_hook(self._advance)

    def _parameters_of(self, weights: Sequence[str]) -> list[Tensor]:
        return list(dict.fromkeys(self.slots[name].variable for name in weights))

    def _stock_optimiser(self) -> optim.Optimizer:
        recipe = self.recipe
        groups = [{"params": self._parameters_of(group.weights), **_options(recipe, group)} for group in recipe.groups]
        if sum(len(group["params"]) for group in groups) > len(self.parameters):
            raise Unavailable("torch holds in one tensor what the optimiser treats as several, with other settings.")
        made: optim.Optimizer = getattr(optim, recipe.algorithm)(groups, **_options(recipe, recipe.groups[0]))
        return made

    def _choose_implementation(self, fuses: bool, options: Mapping[str, Any] | None) -> None:
        can_fuse = self.recipe.algorithm in _FUSED_ON[self.parameters[0].device.type]
        chosen = dict(options or ({"fused": True} if fuses and can_fuse else self.recipe.speed_options))
        if chosen.get("fused") and not can_fuse:
            raise Unavailable(f"torch has no fused {self.recipe.algorithm} on this device.")
        for group in self.optimiser.param_groups if chosen else ():
            group.update({"fused": None, "foreach": None} | chosen)

    def _sets_to_clip(self) -> list[list[Tensor]]:
        clipping = self.recipe.clipping
        if clipping is None or clipping.kind is not Clip.NORM:
            return [self.parameters]
        sets = [self._parameters_of(variable) for group in self.recipe.groups for variable in group.variables]
        if sum(map(len, sets)) > len(self.parameters):
            raise Unavailable("torch holds in one tensor what clipnorm clips as several. Use global_clipnorm.")
        return sets

    def _keep_gradients(self, *_: Any) -> None:
        self._gradients = {
            each: torch.zeros_like(each) if each.grad is None else each.grad.to_dense().clone()
            for each in self.parameters
        }

    def _clip(self, *_: Any) -> None:
        clipping = self.recipe.clipping
        assert clipping is not None
        for parameters in self._clipped_together:
            if clipping.kind is Clip.VALUE:
                nn.utils.clip_grad_value_(parameters, clipping.limit)
            elif self._is_for_parity:
                clip_by_exact_norm(parameters, clipping.limit)
            else:
                nn.utils.clip_grad_norm_(parameters, clipping.limit)

    @torch.no_grad()
    def _follow_keras(self, *_: Any) -> None:
        """Change the settings and the state so that torch's next step is the one that Keras would take."""
        algorithm = self.recipe.algorithm
        for group, own in zip(self.recipe.groups, self.optimiser.param_groups, strict=True):
            if algorithm is Algorithm.ADAM:
                own["eps"] = group.epsilon / math.sqrt(1 - group.square_decay ** (self.steps + 1))
                continue
            earlier_rate = _rate(group, max(0, self.steps - 1))
            for parameter in own["params"]:
                state = self.optimiser.state[parameter]
                if group.weight_decay:
                    parameter.mul_(1 - own["lr"] * group.weight_decay)
                if earlier_rate != own["lr"] and state.get("momentum_buffer") is not None:
                    state["momentum_buffer"].mul_(earlier_rate / own["lr"])
                if algorithm is Algorithm.RMSPROP:
                    _keep_epsilon_in_the_square(state, parameter, group)

    def _advance(self, *_: Any) -> None:
        self.steps += 1
        if self.steps > self._last_scheduled:  # nothing changes any more, and some schedulers would raise
            return
        if self.scheduler:
            self.scheduler.step()
        else:
            for group, own in zip(self.recipe.groups, self.optimiser.param_groups, strict=True):
                own.update(_scheduled(self.recipe.algorithm, group, self.steps))

    def load(self, state: State) -> None:
        """Start the optimiser afresh. Loading also moves what it holds to the weights' device."""
        optimiser_state, scheduler_state = copy.deepcopy(self._fresh)
        if self.recipe.algorithm is not Algorithm.ADAGRAD:  # only that has a state before its first step
            optimiser_state["state"] = {}
        self.optimiser.load_state_dict(optimiser_state)
        if self.scheduler:
            self.scheduler.load_state_dict(scheduler_state)
        self.steps = 0

    def state(self, weights: Tensors) -> State:
        return State(weights, step=self.steps)

    def first_gradients(self) -> Tensors:
        return layer_map.read(slots_beside(self.slots, self._gradients))

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        rates = []
        for step in steps:
            while self.steps < step:
                self._advance()
            rates.append([float(group["lr"]) for group in self.optimiser.param_groups])
        by_group = zip(self.optimiser.param_groups, np.transpose(rates), strict=True)
        by_parameter = {parameter: own for group, own in by_group for parameter in group["params"]}
        return {name: by_parameter[self.slots[name].variable] for name in self.recipe.groups_by_weight()}


def _rate(group: Group, step: int) -> float:
    return max(_SMALLEST_RATE, float(group.rates[min(step, len(group.rates) - 1)]))


def _scheduled(algorithm: Algorithm, group: Group, step: int) -> dict[str, Any]:
    momentum = float(group.momenta[min(step, len(group.momenta) - 1)])
    if algorithm is Algorithm.ADAM:
        return {"lr": _rate(group, step), "betas": (momentum, group.square_decay)}
    if algorithm in (Algorithm.SGD, Algorithm.RMSPROP):
        return {"lr": _rate(group, step), "momentum": momentum}
    return {"lr": _rate(group, step)}


def _options(recipe: Optimiser, group: Group) -> dict[str, Any]:
    """Return a group's settings for torch. Keras's epsilon lies under the root, and so goes into the state."""
    outer_epsilon, inner_epsilon = (0.0, group.epsilon) if recipe.convention == "tf" else (group.epsilon, 0.0)
    options = _scheduled(recipe.algorithm, group, 0) | {"weight_decay": 0.0 if group.decoupled else group.weight_decay}
    match recipe.algorithm:
        case Algorithm.SGD:
            return options | {"dampening": group.dampening, "nesterov": group.nesterov and bool(group.momenta[0])}
        case Algorithm.ADAM:
            decay = {"weight_decay": group.weight_decay, "decoupled_weight_decay": group.decoupled}
            return options | decay | {"eps": group.epsilon, "amsgrad": group.amsgrad}
        case Algorithm.RMSPROP:
            return options | {"alpha": group.square_decay, "eps": outer_epsilon, "centered": group.centered}
        case Algorithm.ADAGRAD:
            start = group.initial_accumulator + inner_epsilon
            return options | {"lr_decay": group.rate_decay, "initial_accumulator_value": start, "eps": outer_epsilon}
        case Algorithm.ADADELTA:
            return options | {"rho": group.square_decay, "eps": group.epsilon}


def _keep_epsilon_in_the_square(state: dict[str, Tensor], parameter: Tensor, group: Group) -> None:
    """Have RMSprop's mean square hold Keras's epsilon as well, by adding what the next step's decay takes of it."""
    if not state:
        state["step"] = torch.zeros(())
        state["square_avg"] = torch.full_like(parameter, group.epsilon)
        for name, is_used in (("momentum_buffer", group.momenta[0]), ("grad_avg", group.centered)):
            if is_used:
                state[name] = torch.zeros_like(parameter)
    state["square_avg"].add_(group.epsilon * (1 - group.square_decay) / group.square_decay)
