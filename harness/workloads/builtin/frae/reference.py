"""The NumPy reference for the FRAE.

Its backward pass is written by hand, since automatic differentiation in NumPy is too slow for 3,000 frames. A name
`d_x` is the gradient of the loss with respect to `x`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.data.recordings import CodecTotals, Recordings
from harness.data.windows import Batch
from harness.workloads.builtin.frae import search_reference
from harness.workloads.builtin.frae.dense import DenseCall, apply_layers, back_through, relu_ties
from harness.workloads.builtin.frae.settings import FraeSettings
from harness.workloads.description import Tensors, is_trained
from harness.workloads.reference import Pass, nearest


class Frame(NamedTuple):
    """What the model computed for one frame of every sequence."""

    encoder: list[DenseCall]
    decoder: list[DenseCall]
    indices: np.ndarray | None
    tied: np.ndarray
    """The sequences whose two nearest codebook vectors are a near-tie."""


def frames(settings: FraeSettings, weights: Tensors, x: np.ndarray, quantise: bool = True) -> Iterator[Frame]:
    """Run the model over (batch, time, channels), and yield what it computed for each frame."""
    encoder, decoder = settings.layers()
    state = np.zeros((len(x), settings.history * settings.channels), x.dtype)
    for frame in x.swapaxes(0, 1):
        encoded = apply_layers(encoder, weights, np.concatenate([frame, state], 1))
        code = encoded[-1].outputs
        indices = None
        tied = np.zeros(len(x), bool)
        if settings.codebook_size and quantise:
            indices, tied = nearest(code, weights["quantiser.codebook"])
            code = weights["quantiser.codebook"][indices]
        decoded = apply_layers(decoder, weights, np.concatenate([code, state], 1))
        state = np.concatenate([decoded[-1].outputs, state[:, : -settings.channels]], 1)
        yield Frame(encoded, decoded, indices, tied)


def latents(settings: FraeSettings, weights: Tensors, x: np.ndarray) -> np.ndarray:
    """Return the latents of every frame, from a run without the quantiser."""
    return np.stack([frame.encoder[-1].outputs for frame in frames(settings, weights, x, quantise=False)], 1)


def run(settings: FraeSettings, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
    """Return the loss and outputs; with `training` also the gradients, and with `trace` each layer's inputs."""
    if settings.searches:
        return search_reference.run(settings, weights, batch, training, trace)
    x = batch["x"]
    tape, outputs, tied = [], [], []
    near_ties = 0
    for frame in frames(settings, weights, x):
        outputs.append(frame.decoder[-1].outputs)
        tied.append(frame.tied)
        near_ties += relu_ties(frame.encoder + frame.decoder)
        if training or trace:
            tape.append(frame)
    y = np.stack(outputs, 1)
    ties = np.stack(tied, 1)
    # One flipped index changes all later state.
    undecided = np.broadcast_to(np.logical_or.accumulate(ties, 1)[..., None], y.shape)
    result = Pass(float(np.mean((y - x) ** 2)), y, near_ties=near_ties + int(ties.sum()), undecided=undecided)
    if trace:
        result.layer_inputs = [
            (call.layer.name, call.inputs) for frame in tape for call in frame.encoder + frame.decoder
        ]
    if training:
        result.gradients = _backward(settings, weights, tape, 2 * (y - x) / y.size)
    return result


def code_recordings(settings: FraeSettings, weights: Tensors, recordings: Recordings) -> CodecTotals:
    """Encode each recording from its first frame to its last, with a model that has a codebook."""

    def coded(x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if settings.searches:
            yield from ((frame.output, frame.indices) for frame in search_reference.frames(settings, weights, x))
            return
        for frame in frames(settings, weights, x):
            assert frame.indices is not None
            yield frame.decoder[-1].outputs, frame.indices

    return recordings.code(coded, settings.codebook_size)


def _backward(settings: FraeSettings, weights: Tensors, tape: list[Frame], d_outputs: np.ndarray) -> Tensors:
    """Return the gradients of the trained weights, by going back through the frames on the tape."""
    gradients = {name: np.zeros_like(value) for name, value in weights.items() if is_trained(name)}
    channels, latent = settings.channels, settings.latent
    d_state = np.zeros((len(d_outputs), settings.history * channels), d_outputs.dtype)
    for frame, d_output in zip(reversed(tape), d_outputs.swapaxes(0, 1)[::-1], strict=True):
        d_decoder = back_through(frame.decoder, weights, gradients, d_output + d_state[:, :channels])
        d_encoder = back_through(frame.encoder, weights, gradients, d_decoder[:, :latent])  # past the quantiser
        if settings.feedback_gradient:
            shifted = np.concatenate([d_state[:, channels:], np.zeros_like(d_output)], 1)
            d_state = shifted + d_decoder[:, latent:] + d_encoder[:, channels:]
    return {name: each for name, each in gradients.items() if settings.trains(name)}
