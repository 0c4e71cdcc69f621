"""An optimiser in NumPy, to which parity holds each arm's."""

import numpy as np

from harness.workloads.description import Tensors
from harness.workloads.optimiser import Optimiser, at_steps
from harness.workloads.update_rules import Memory, clipped, memory_names, step_values, updated


class ReferenceOptimiser:
    def __init__(self, optimiser: Optimiser) -> None:
        self.optimiser = optimiser
        self.steps = 0
        self.memories: dict[str, Memory] = {
            name: dict.fromkeys(memory_names(optimiser.algorithm, group), 0.0)
            for name, group in optimiser.groups_by_weight().items()
        }

    def step(self, weights: Tensors, gradients: Tensors) -> Tensors:
        """Return the weights after one step with these gradients, in their own precision."""
        optimiser = self.optimiser
        gradients = clipped(np, optimiser, gradients)
        weights = dict(weights)
        for group in optimiser.groups:
            rate, momentum = at_steps(group.rates, self.steps), at_steps(group.momenta, self.steps)
            now = step_values(np, optimiser.algorithm, group, rate, momentum, self.steps)
            for name in group.weights:
                new = updated(np, optimiser, group, now, weights[name], gradients[name], self.memories[name])
                weights[name] = np.asarray(new, weights[name].dtype)
        self.steps += 1
        return weights
