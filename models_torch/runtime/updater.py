"""What a trainer needs of its optimiser, and the plain Adam that a workload's settings describe."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from harness.workloads.contract import State
from harness.workloads.description import Tensors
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
        return dict.fromkeys(self._moments()[0], np.full(len(steps), self.settings.learning_rate))

    def _moments(self) -> list[Slots]:
        state = self.optimiser.state
        return [slots_beside(self.slots, {each: state[each][name] for each in self.parameters}) for name in _MOMENTS]
