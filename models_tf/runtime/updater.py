"""What a trainer needs of its optimiser, and the plain Adam that a workload's settings describe."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol

import keras
import numpy as np

from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.settings import TrainingSettings
from models_tf import compat, layer_map
from models_tf.layer_map import Slots
from models_tf.runtime.optimiser import AlignedAdam, Schedule


class Updater(Protocol):
    """An optimiser, with its part of each method of `Trainer` that has the same name."""

    @property
    def optimiser(self) -> keras.optimizers.Optimizer: ...

    def load(self, state: State) -> None: ...

    def state(self, weights: Tensors) -> State: ...

    def first_gradients(self) -> Tensors: ...

    def learning_rates(self, steps: Sequence[int]) -> Tensors: ...


def slots_beside(slots: Slots, variables: Sequence[keras.Variable], companions: Sequence[Any]) -> Slots:
    """Return the neutral slots of tensors that each go with one of the variables, such as its gradient."""
    by_variable = dict(zip(map(id, variables), companions, strict=True))
    return {
        name: dataclasses.replace(slot, variable=by_variable[id(slot.variable)])
        for name, slot in slots.items()
        if id(slot.variable) in by_variable
    }


class PlainAdam:
    def __init__(self, settings: TrainingSettings, variables: Sequence[keras.Variable], slots: Slots) -> None:
        self.settings = settings
        rate = settings.learning_rate if settings.schedule == "constant" else Schedule(settings)
        self.optimiser = AlignedAdam(
            rate, settings.beta1, settings.beta2, settings.epsilon, clip_norm=settings.clip_norm
        )
        self.optimiser.build(variables)
        self.moments = [slots_beside(slots, variables, moments) for moments in compat.adam_moments(self.optimiser)]

    def load(self, state: State) -> None:
        for moments, tensors in zip(self.moments, (state.first_moment, state.second_moment), strict=True):
            layer_map.write(moments, {name: tensors.get(name, np.zeros(())) for name in moments})
        self.optimiser.iterations.assign(state.step)

    def state(self, weights: Tensors) -> State:
        first, second = map(layer_map.read, self.moments)
        return State(weights, first, second, int(self.optimiser.iterations.numpy()))

    def first_gradients(self) -> Tensors:
        """Read them from the first moment, which holds what the timed step itself has used."""
        return {name: moment / (1 - self.settings.beta1) for name, moment in layer_map.read(self.moments[0]).items()}

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        rates = []
        for step in steps:
            self.optimiser.iterations.assign(step)
            rates.append(float(self.optimiser.learning_rate))
        return dict.fromkeys(self.moments[0], np.array(rates))
