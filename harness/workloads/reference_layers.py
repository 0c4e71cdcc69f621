"""Building blocks for the NumPy references that write only the forward pass, and leave the gradients to autograd."""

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
    """Gives a reference its weights for one pass, and records that pass's layer inputs and near-ties."""

    def __init__(self, weights: Tensors, training: bool, trace: bool) -> None:
        self.weights = weights
        self.training = training
        self.trace = trace
        self.record = Pass(0.0, np.zeros(0))

    def enter(self, layer: str, x: Array) -> Callable[[str], Array]:
        """Record `x` as the layer's input if tracing. Return a function from a role, such as "bias", to its weight."""
        if self.trace:
            self.record.layer_inputs.append((layer, getval(x)))
        return lambda role: self.weights[f"{layer}.{role}"]

    def dense(self, layer: str, x: Array) -> Array:
        weight = self.enter(layer, x)
        return project(x, weight("kernel")) + weight("bias")

    def relu(self, x: Array) -> Array:
        """Return `max(x, 0)`, and count the values so near 0 that float32 may put them on the other side."""
        self.record.near_ties += near_zero(getval(x))
        return x * (getval(x) > 0)

    def maximum(self, a: Array, b: Array) -> Array:
        """Return the larger of each pair, and count the pairs so close that float32 may choose the other."""
        self.record.near_ties += near_zero(getval(a) - getval(b))
        return np.where(getval(a) >= getval(b), a, b)


def differentiated(model: Callable[[Any, Layers, Batch], tuple[Array, Array]]) -> Callable[..., Pass]:
    """Turn a function that returns the loss and the outputs into a reference's `run`, with gradients."""

    def run(settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        layers = Layers(weights, training, trace)

        def loss_of(trained: Tensors) -> Array:
            layers.weights = {**weights, **trained}
            loss, outputs = model(settings, layers, batch)
            layers.record.loss = float(getval(loss))
            layers.record.outputs = getval(outputs)
            return loss

        if training:
            trained = {name: value for name, value in weights.items() if is_trained(name)}
            layers.record.gradients = autograd.grad(loss_of)(trained)
        else:
            loss_of({})
        return layers.record

    return run


def project(x: Array, kernel: Array) -> Array:
    """Return `x @ kernel`, computed as one matrix product whatever the leading axes of `x`."""
    return np.reshape(np.dot(np.reshape(x, (-1, x.shape[-1])), kernel), (*x.shape[:-1], -1))


def shifted(x: Array, before: int, after: int) -> list[Array]:
    """Return what each tap of a convolution sees of (batch, time, channels), with zeros `before` and `after` it."""
    batch, length, channels = x.shape
    left = np.zeros((batch, before, channels), x.dtype)
    right = np.zeros((batch, after, channels), x.dtype)
    padded = np.concatenate([left, x, right], 1)
    return [padded[:, tap : tap + length] for tap in range(before + after + 1)]


def sigmoid(x: Array) -> Array:
    """Return the logistic function, in a form that cannot overflow."""
    return 0.5 * (1 + np.tanh(0.5 * x))


def log_softmax(x: Array) -> Array:
    lowered = x - np.max(getval(x), axis=-1, keepdims=True)
    return lowered - np.log(np.sum(np.exp(lowered), axis=-1, keepdims=True))
