"""Dense layers in NumPy, forwards and backwards, for the FRAE's references.

A name `d_x` is the gradient of the loss with respect to `x`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from harness.workloads.builtin.frae.settings import Dense
from harness.workloads.description import Tensors
from harness.workloads.reference import near_zero


def _sigmoid(a: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + np.tanh(0.5 * a))


class _Activation(NamedTuple):
    function: Callable[..., Any]
    slope: Callable[..., Any]
    """The derivative, from the function's input `a` and its output `h`."""


ACTIVATION_FORMULAS = {
    "tanh": _Activation(np.tanh, lambda a, h: 1 - h * h),
    "relu": _Activation(lambda a: np.maximum(a, 0), lambda a, h: a > 0),
    "sigmoid": _Activation(_sigmoid, lambda a, h: h * (1 - h)),
    "swish": _Activation(lambda a: a * _sigmoid(a), lambda a, h: h + _sigmoid(a) * (1 - h)),
    "elu": _Activation(
        lambda a: np.where(a > 0, a, np.expm1(np.minimum(a, 0))), lambda a, h: np.where(a > 0, 1, h + 1)
    ),
    "linear": _Activation(lambda a: a, lambda a, h: np.ones_like(a)),
}


class DenseCall(NamedTuple):
    """What one layer computed for one frame. Its sums are its values before the activation."""

    layer: Dense
    inputs: np.ndarray
    sums: np.ndarray
    outputs: np.ndarray


def apply_layer(layer: Dense, weights: Tensors, inputs: np.ndarray, added: np.ndarray | float = 0.0) -> DenseCall:
    """Return the layer's call. `added` joins its sums, before the activation."""
    sums = inputs @ weights[f"{layer.name}.kernel"] + weights.get(f"{layer.name}.bias", 0.0) + added
    return DenseCall(layer, inputs, sums, ACTIVATION_FORMULAS[layer.activation].function(sums))


def apply_layers(layers: list[Dense], weights: Tensors, inputs: np.ndarray) -> list[DenseCall]:
    calls = []
    for layer in layers:
        calls.append(apply_layer(layer, weights, inputs))
        inputs = calls[-1].outputs
    return calls


def back_to_sums(call: DenseCall, d_outputs: np.ndarray) -> np.ndarray:
    d_sums: np.ndarray = d_outputs * ACTIVATION_FORMULAS[call.layer.activation].slope(call.sums, call.outputs)
    return d_sums


def back_through(calls: list[DenseCall], weights: Tensors, gradients: Tensors, upstream: np.ndarray) -> np.ndarray:
    """Add these layers' weight gradients to `gradients`, and return the gradient of their inputs."""
    for call in reversed(calls):
        name, d_sums = call.layer.name, back_to_sums(call, upstream)
        gradients[f"{name}.kernel"] += call.inputs.T @ d_sums
        if f"{name}.bias" in gradients:
            gradients[f"{name}.bias"] += d_sums.sum(0)
        upstream = d_sums @ weights[f"{name}.kernel"].T
    return upstream


def relu_ties(calls: list[DenseCall]) -> int:
    return sum(near_zero(call.sums) for call in calls if call.layer.activation == "relu")
