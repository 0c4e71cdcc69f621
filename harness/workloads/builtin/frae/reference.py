"""The NumPy reference for the FRAE.

Its backward pass is written by hand, since automatic differentiation in NumPy is too slow for 3,000 frames. A name
`d_x` is the gradient of the loss with respect to `x`.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.frae.description import WORKLOAD, Dense, FraeSettings
from harness.workloads.description import Tensors, is_trained
from harness.workloads.reference import TIE_MARGIN, Pass, near_zero


def _sigmoid(a: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + np.tanh(0.5 * a))


class _Activation(NamedTuple):
    function: Callable[..., Any]
    slope: Callable[..., Any]
    """The derivative, from the function's input `a` and its output `h`."""


_ACTIVATIONS = {
    "tanh": _Activation(np.tanh, lambda a, h: 1 - h * h),
    "relu": _Activation(lambda a: np.maximum(a, 0), lambda a, h: a > 0),
    "sigmoid": _Activation(_sigmoid, lambda a, h: h * (1 - h)),
    "swish": _Activation(lambda a: a * _sigmoid(a), lambda a, h: h + _sigmoid(a) * (1 - h)),
    "elu": _Activation(
        lambda a: np.where(a > 0, a, np.expm1(np.minimum(a, 0))), lambda a, h: np.where(a > 0, 1, h + 1)
    ),
    "linear": _Activation(lambda a: a, lambda a, h: np.ones_like(a)),
}


class _LayerCall(NamedTuple):
    """What one layer computed for one frame. Its sums are its values before the activation."""

    layer: Dense
    inputs: np.ndarray
    sums: np.ndarray
    outputs: np.ndarray


class Frame(NamedTuple):
    """What the model computed for one frame of every sequence."""

    encoder: list[_LayerCall]
    decoder: list[_LayerCall]
    indices: np.ndarray | None
    tied: np.ndarray
    """The sequences whose two nearest codebook vectors are a near-tie."""


def frames(settings: FraeSettings, weights: Tensors, x: np.ndarray, quantise: bool = True) -> Iterator[Frame]:
    """Run the model over (batch, time, channels), and yield what it computed for each frame."""
    encoder, decoder = settings.layers()
    state = np.zeros((len(x), settings.history * settings.channels), x.dtype)
    for frame in x.swapaxes(0, 1):
        encoded = _apply_layers(encoder, weights, np.concatenate([frame, state], 1))
        code = encoded[-1].outputs
        indices = None
        tied = np.zeros(len(x), bool)
        if settings.codebook_size and quantise:
            indices, tied = _nearest(code, weights["quantiser.codebook"])
            code = weights["quantiser.codebook"][indices]
        decoded = _apply_layers(decoder, weights, np.concatenate([code, state], 1))
        state = np.concatenate([decoded[-1].outputs, state[:, : -settings.channels]], 1)
        yield Frame(encoded, decoded, indices, tied)


def latents(settings: FraeSettings, weights: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the latents of every frame, from a run without the quantiser."""
    return np.stack([frame.encoder[-1].outputs for frame in frames(settings, weights, x, quantise=False)], 1)


def run(settings: FraeSettings, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
    """Return the loss and outputs; with `training` also the gradients, and with `trace` each layer's inputs."""
    x = batch["x"]
    tape, outputs, tied = [], [], []
    relu_ties = 0
    for frame in frames(settings, weights, x):
        outputs.append(frame.decoder[-1].outputs)
        tied.append(frame.tied)
        for call in frame.encoder + frame.decoder:
            if call.layer.activation == "relu":
                relu_ties += near_zero(call.sums)
        if training or trace:
            tape.append(frame)
    y = np.stack(outputs, 1)
    ties = np.stack(tied, 1)
    # One flipped index changes all later state.
    undecided = np.broadcast_to(np.logical_or.accumulate(ties, 1)[..., None], y.shape)
    result = Pass(float(np.mean((y - x) ** 2)), y, near_ties=relu_ties + int(ties.sum()), undecided=undecided)
    if trace:
        result.layer_inputs = [
            (call.layer.name, call.inputs) for frame in tape for call in frame.encoder + frame.decoder
        ]
    if training:
        result.gradients = _backward(settings, weights, tape, 2 * (y - x) / y.size)
    return result


def _apply_layers(layers: list[Dense], weights: Tensors, inputs: np.ndarray) -> list[_LayerCall]:
    calls = []
    for layer in layers:
        sums = inputs @ weights[f"{layer.name}.kernel"] + weights[f"{layer.name}.bias"]
        calls.append(_LayerCall(layer, inputs, sums, _ACTIVATIONS[layer.activation].function(sums)))
        inputs = calls[-1].outputs
    return calls


def _nearest(latent: np.ndarray, codebook: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each latent's nearest codebook vector, and whether the next nearest is a near-tie."""
    distances = np.linalg.norm(latent[:, None] - codebook, axis=-1)
    if len(codebook) == 1:
        return distances.argmin(1), np.zeros(len(latent), bool)
    nearest_two = np.partition(distances, 1, axis=1)
    margin = nearest_two[:, 1] - nearest_two[:, 0]
    return distances.argmin(1), margin < TIE_MARGIN * max(np.abs(latent).max(), np.abs(codebook).max())


def _backward(settings: FraeSettings, weights: Tensors, tape: list[Frame], d_outputs: np.ndarray) -> Tensors:
    """Return the gradients of the trained weights, by going back through the frames on the tape."""
    gradients = {name: np.zeros_like(value) for name, value in weights.items() if is_trained(name)}

    def back(calls: list[_LayerCall], upstream: np.ndarray) -> np.ndarray:
        """Add these layers' weight gradients, and return the gradient of their inputs."""
        for layer, inputs, sums, outputs in reversed(calls):
            d_sums = upstream * _ACTIVATIONS[layer.activation].slope(sums, outputs)
            gradients[f"{layer.name}.kernel"] += inputs.T @ d_sums
            gradients[f"{layer.name}.bias"] += d_sums.sum(0)
            upstream = d_sums @ weights[f"{layer.name}.kernel"].T
        return upstream

    channels, latent = settings.channels, settings.latent
    d_state = np.zeros((len(d_outputs), settings.history * channels), d_outputs.dtype)
    for frame, d_output in zip(reversed(tape), d_outputs.swapaxes(0, 1)[::-1], strict=True):
        d_decoder = back(frame.decoder, d_output + d_state[:, :channels])
        d_encoder = back(frame.encoder, d_decoder[:, :latent])  # straight through the quantiser
        if settings.feedback_gradient:
            shifted = np.concatenate([d_state[:, channels:], np.zeros_like(d_output)], 1)
            d_state = shifted + d_decoder[:, latent:] + d_encoder[:, channels:]
    return {name: gradients[name] for name in WORKLOAD.trained_shapes(settings)}
