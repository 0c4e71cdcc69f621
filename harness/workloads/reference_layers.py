"""Layers for references that are written forward only, and differentiated by autograd."""

from collections.abc import Callable
from typing import Any

import autograd
import autograd.numpy as np
from autograd.tracer import getval

from harness.data.windows import Batch
from harness.workloads.description import Tensors, is_trained
from harness.workloads.reference import Pass, near_zero

Array = Any


class Layers:
    """The weights of one pass, and what that pass has met."""

    def __init__(self, weights: Tensors, training: bool, trace: bool) -> None:
        self.weights, self.training, self.trace = weights, training, trace
        self.record = Pass(0.0, np.zeros(0))

    def enter(self, layer: str, x: Array) -> Callable[[str], Array]:
        """Note the layer's input, and return a look-up of its weights."""
        if self.trace:
            self.record.layer_inputs.append((layer, getval(x)))
        return lambda role: self.weights[f"{layer}.{role}"]

    def dense(self, layer: str, x: Array) -> Array:
        weight = self.enter(layer, x)
        return project(x, weight("kernel")) + weight("bias")

    def relu(self, x: Array) -> Array:
        self.record.near_ties += near_zero(getval(x))
        return x * (getval(x) > 0)

    def maximum(self, a: Array, b: Array) -> Array:
        self.record.near_ties += near_zero(getval(a) - getval(b))
        return np.where(getval(a) >= getval(b), a, b)


def differentiated(model: Callable[[Any, Layers, Batch], tuple[Array, Array]]) -> Callable[..., Pass]:
    """A reference's `run`, from a function that returns the loss and the outputs."""

    def run(settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        layers = Layers(weights, training, trace)

        def loss_of(trained: Tensors) -> Array:
            layers.weights = {**weights, **trained}
            loss, outputs = model(settings, layers, batch)
            layers.record.loss, layers.record.outputs = float(getval(loss)), getval(outputs)
            return loss

        if training:
            layers.record.gradients = autograd.grad(loss_of)(
                {name: weights[name] for name in filter(is_trained, weights)}
            )
        else:
            loss_of({})
        return layers.record

    return run


def project(x: Array, kernel: Array) -> Array:
    """One matrix product, whatever the leading axes."""
    return np.reshape(np.dot(np.reshape(x, (-1, x.shape[-1])), kernel), (*x.shape[:-1], -1))


def shifted(x: Array, before: int, after: int) -> list[Array]:
    """What each tap of a convolution sees of (batch, time, channels), padded with zeros."""
    left, right = (np.zeros((x.shape[0], count, x.shape[2]), x.dtype) for count in (before, after))
    padded = np.concatenate([left, x, right], 1)
    return [padded[:, tap : tap + x.shape[1]] for tap in range(before + after + 1)]


def sigmoid(x: Array) -> Array:
    return 0.5 * (1 + np.tanh(0.5 * x))


def log_softmax(x: Array) -> Array:
    lowered = x - np.max(getval(x), axis=-1, keepdims=True)
    return lowered - np.log(np.sum(np.exp(lowered), axis=-1, keepdims=True))
