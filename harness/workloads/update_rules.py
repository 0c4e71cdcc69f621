"""The formulas of each optimiser, in either framework's convention. `xp` is NumPy, or a library with the same names.

Parity runs them in float64, and holds the user's own optimiser to them. A Keras twin runs them on its variables.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from harness.workloads.optimiser import Algorithm, Clip, Group, Optimiser

Memory = dict[str, Any]
"""What an optimiser keeps for one weight. All of it starts at zero."""

TORCH_NORM_EPSILON = 1e-6


class StepValues(NamedTuple):
    """The numbers that a group's weights share in one step."""

    rate: Any
    momentum: Any
    kept_share: Any
    """How much of the gradient SGD's dampening lets into the momentum."""
    first_correction: Any
    second_correction: Any


def memory_names(algorithm: Algorithm, group: Group) -> list[str]:
    names = [] if algorithm is Algorithm.SGD else ["square"]
    if group.momenta.any() or algorithm is Algorithm.ADAM:
        names.append("momentum")
    if group.amsgrad:
        names.append("largest_square")
    if group.centered:
        names.append("mean")
    if algorithm is Algorithm.ADADELTA:
        names.append("update_square")
    return names


def step_values(xp: Any, algorithm: Algorithm, group: Group, rate: Any, momentum: Any, done: Any) -> StepValues:
    """Return the values for the step after `done` steps, whose scheduled rate and momentum these are."""
    first = second = 1.0
    if algorithm is Algorithm.ADAM:  # 1 - beta**step would lose most of float32's digits
        first = -xp.expm1((done + 1) * xp.log(momentum))
        second = xp.sqrt(-xp.expm1((done + 1) * (math.log(group.square_decay) if group.square_decay else -math.inf)))
    kept_share = 1 - group.dampening * xp.minimum(done, 1.0) if group.dampening else 1.0
    if group.rate_decay:
        rate = rate / (1 + done * group.rate_decay)
    return StepValues(rate, momentum, kept_share, first, second)


def clipped(xp: Any, optimiser: Optimiser, gradients: Mapping[str, Any]) -> dict[str, Any]:
    clipping = optimiser.clipping
    if clipping is None:
        return dict(gradients)
    if clipping.kind is Clip.VALUE:
        return {name: xp.clip(gradient, -clipping.limit, clipping.limit) for name, gradient in gradients.items()}
    together = [tuple(gradients)]
    if clipping.kind is Clip.NORM:
        together = [variable for group in optimiser.groups for variable in group.variables]
    result: dict[str, Any] = {}
    for names in together:
        norm = xp.sqrt(sum(xp.sum(xp.square(gradients[name])) for name in names))
        if optimiser.convention == "torch":
            norm = norm + TORCH_NORM_EPSILON
        scale = clipping.limit / xp.maximum(norm, clipping.limit)
        result |= {name: gradients[name] * scale for name in names}
    return result


def updated(
    xp: Any, optimiser: Optimiser, group: Group, now: StepValues, weight: Any, gradient: Any, memory: Memory
) -> Any:
    """Return the weight after one step, and put the new values into its memory."""
    if group.weight_decay and group.decoupled:
        weight = weight * (1 - now.rate * group.weight_decay)
    elif group.weight_decay:
        gradient = gradient + group.weight_decay * weight
    return weight - _CHANGES[optimiser.algorithm](xp, optimiser.convention == "tf", group, now, gradient, memory)


def _sgd(xp: Any, as_in_keras: bool, group: Group, now: StepValues, gradient: Any, memory: Memory) -> Any:
    if "momentum" not in memory:
        return now.rate * gradient
    if as_in_keras:  # its momentum holds the learning rates of earlier steps
        gradient = now.rate * gradient
    kept = now.kept_share * gradient if group.dampening else gradient
    change = memory["momentum"] = now.momentum * memory["momentum"] + kept
    if group.nesterov:
        change = gradient + now.momentum * change
    return change if as_in_keras else now.rate * change


def _adam(xp: Any, as_in_keras: bool, group: Group, now: StepValues, gradient: Any, memory: Memory) -> Any:
    memory["momentum"] = memory["momentum"] + (gradient - memory["momentum"]) * (1 - now.momentum)
    square = _running_mean(memory, "square", xp.square(gradient), group)
    if group.amsgrad:
        square = memory["largest_square"] = xp.maximum(memory["largest_square"], square)
    epsilon = group.epsilon if as_in_keras else group.epsilon * now.second_correction
    return memory["momentum"] * (now.rate * now.second_correction / now.first_correction) / (xp.sqrt(square) + epsilon)


def _rmsprop(xp: Any, as_in_keras: bool, group: Group, now: StepValues, gradient: Any, memory: Memory) -> Any:
    square = _running_mean(memory, "square", xp.square(gradient), group)
    if group.centered:
        square = square - xp.square(_running_mean(memory, "mean", gradient, group))
    return _sgd(xp, as_in_keras, group, now, gradient / _root(xp, as_in_keras, square, group), memory)


def _adagrad(xp: Any, as_in_keras: bool, group: Group, now: StepValues, gradient: Any, memory: Memory) -> Any:
    memory["square"] = memory["square"] + xp.square(gradient)
    return now.rate * gradient / _root(xp, as_in_keras, memory["square"] + group.initial_accumulator, group)


def _adadelta(xp: Any, as_in_keras: bool, group: Group, now: StepValues, gradient: Any, memory: Memory) -> Any:
    square = _running_mean(memory, "square", xp.square(gradient), group)
    change = gradient * xp.sqrt(memory["update_square"] + group.epsilon) / xp.sqrt(square + group.epsilon)
    _running_mean(memory, "update_square", xp.square(change), group)
    return now.rate * change


def _running_mean(memory: Memory, name: str, value: Any, group: Group) -> Any:
    memory[name] = memory[name] + (value - memory[name]) * (1 - group.square_decay)
    return memory[name]


def _root(xp: Any, as_in_keras: bool, square: Any, group: Group) -> Any:
    return xp.sqrt(square + group.epsilon) if as_in_keras else xp.sqrt(square) + group.epsilon


_CHANGES = {
    Algorithm.SGD: _sgd,
    Algorithm.ADAM: _adam,
    Algorithm.RMSPROP: _rmsprop,
    Algorithm.ADAGRAD: _adagrad,
    Algorithm.ADADELTA: _adadelta,
}
