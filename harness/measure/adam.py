"""One step of Adam in NumPy, as its paper and torch define it. Parity holds each arm's optimiser to it."""

import numpy as np

from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.settings import TrainingSettings


def adam_step(state: State, gradients: Tensors, settings: TrainingSettings, early_epsilon: bool = False) -> State:
    """Return the weights and moments after one step with these gradients.

    `early_epsilon` adds epsilon before the bias correction, as stock Keras does, so that this fault can be recognised.
    """
    beta1, beta2 = settings.beta1, settings.beta2
    step = state.step + 1
    correction = (1 - beta2**step) ** 0.5
    epsilon = settings.epsilon / correction if early_epsilon else settings.epsilon
    weights = dict(state.weights)
    first: Tensors = {}
    second: Tensors = {}
    for name, gradient in gradients.items():
        first[name] = beta1 * state.first_moment.get(name, 0) + (1 - beta1) * gradient
        second[name] = beta2 * state.second_moment.get(name, 0) + (1 - beta2) * gradient**2
        direction = first[name] / (1 - beta1**step) / (np.sqrt(second[name]) / correction + epsilon)
        weights[name] = weights[name] - settings.learning_rate * direction
    return State(weights, first, second, step)
