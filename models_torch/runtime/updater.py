"""What a trainer needs of its optimiser, and the plain Adam that a workload's settings describe."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.schedule import scheduled_rate
from harness.workloads.settings import TrainingSettings
from models_torch import layer_map
from models_torch.layer_map import Slots

_MOMENTS = ("exp_avg", "exp_avg_sq")


class Updater(Protocol):
    """An optimiser, with its part of each method of `Trainer` that has the same name."""

    @property
    def optimiser(self) -> torch.optim.Optimizer: ...

    def load(self, state: State) -> None: ...

    def state(self, weights: Tensors) -> State: ...

    def first_gradients(self) -> Tensors: ...

    def learning_rates(self, steps: Sequence[int]) -> Tensors: ...


def slots_beside(slots: Slots, companions: Mapping[Any, Tensor | None]) -> Slots:
    """Return the neutral slots of tensors that each go with a parameter, such as its gradient."""
    return {
        name: dataclasses.replace(slot, variable=companions[slot.variable])
        for name, slot in slots.items()
        if slot.variable in companions
    }


def clip_by_exact_norm(parameters: Sequence[Tensor], limit: float) -> None:
    """Clip the gradients' joint norm, summed in float64. On a CPU, float32's norm of 8 million is off by 3e-4."""
    norm = nn.utils.get_total_norm([each.grad.double() for each in parameters if each.grad is not None])
    nn.utils.clip_grads_with_norm_(parameters, limit, norm.float())


class PlainAdam:
    def __init__(
        self,
        settings: TrainingSettings,
        parameters: Sequence[Tensor],
        slots: Slots,
        mode: str,
        options: Mapping[str, Any] | None,
    ) -> None:
        self.settings = settings
        self.parameters = parameters
        self.slots = slots
        self.optimiser = torch.optim.Adam(
            parameters,
            settings.learning_rate,
            (settings.beta1, settings.beta2),
            settings.epsilon,
            capturable=mode == "cudagraph" and parameters[0].is_cuda,
            # XLA fuses Adam's update, so the tuned arms take torch's fused one.
            **(options or {"fused": mode != "eager" or None}),
        )
        if settings.clip_norm:
            self.optimiser.register_step_pre_hook(self._clip)
        if settings.schedule != "constant":
            self.optimiser.register_step_pre_hook(self._follow_schedule)

    def _clip(self, *_: Any) -> None:
        assert self.settings.clip_norm is not None
        clip_by_exact_norm(self.parameters, self.settings.clip_norm)

    def _follow_schedule(self, *_: Any) -> None:
        """Set the rate from Adam's own count of steps. In a CUDA graph, both stay on the device."""
        (group,) = self.optimiser.param_groups
        steps_done = self.optimiser.state[self.parameters[0]].get("step", torch.zeros(()))
        rate = scheduled_rate(torch, self.settings, steps_done)
        group["lr"] = rate if group["capturable"] else float(rate)

    def load(self, state: State) -> None:
        saved = self.optimiser.state_dict()
        saved["state"] = {
            index: {"step": torch.tensor(float(state.step)), **{name: torch.zeros_like(parameter) for name in _MOMENTS}}
            for index, parameter in enumerate(self.parameters)
        }
        self.optimiser.load_state_dict(saved)
        for moments, tensors in zip(self._moments(), (state.first_moment, state.second_moment), strict=True):
            if tensors:
                layer_map.write(moments, tensors)

    def state(self, weights: Tensors) -> State:
        first, second = map(layer_map.read, self._moments())
        step = min(int(self.optimiser.state[parameter]["step"]) for parameter in self.parameters)
        return State(weights, first, second, step)

    def first_gradients(self) -> Tensors:
        """Read them from the first moment, which holds what the timed step itself has used."""
        moments = layer_map.read(self._moments()[0])
        return {name: moment / (1 - self.settings.beta1) for name, moment in moments.items()}

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        rates = []
        for step in steps:
            self.optimiser.state[self.parameters[0]]["step"].fill_(step)
            self._follow_schedule()
            rates.append(float(self.optimiser.param_groups[0]["lr"]))
        return dict.fromkeys(self._moments()[0], np.array(rates))

    def _moments(self) -> list[Slots]:
        state = self.optimiser.state
        return [slots_beside(self.slots, {each: state[each][name] for each in self.parameters}) for name in _MOMENTS]
