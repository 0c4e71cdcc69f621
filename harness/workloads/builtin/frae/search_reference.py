"""The NumPy reference for the FRAE with `encoder=search`, which decodes every vector and keeps the nearest output.

    output = predictor(past outputs) + scale * (gain * code + skip(past codes) + network(code, past codes))

Only the predictor feeds back, and it is linear, stable and never trained. A network that saw its own outputs could
learn dynamics that the search keeps on track, but on which a decoder with other rounding drifts away.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.frae.dense import (
    DenseCall,
    apply_layer,
    apply_layers,
    back_through,
    back_to_sums,
    relu_ties,
)
from harness.workloads.builtin.frae.settings import FraeSettings, SearchLayers
from harness.workloads.description import Tensors
from harness.workloads.reference import Pass, nearest


class Frame(NamedTuple):
    """What the model computed for one frame of every sequence."""

    searched: list[DenseCall]
    """The decoder's calls on all vectors."""
    decoded: list[DenseCall]
    """Its calls on the chosen ones."""
    output: np.ndarray
    indices: np.ndarray
    tied: np.ndarray
    """The sequences whose two nearest candidates are a near-tie."""


def frames(
    settings: FraeSettings, weights: Tensors, x: np.ndarray, past_outputs: np.ndarray | None = None
) -> Iterator[Frame]:
    """Run the model over (batch, time, channels), and yield what it computed for each frame."""
    layers, codebook = settings.search_layers(), weights["quantiser.codebook"]
    past_codes = np.zeros((len(x), settings.history * settings.channels), x.dtype)
    past_outputs = past_codes if past_outputs is None else past_outputs
    for frame in x.swapaxes(0, 1):
        candidates, searched = _decode(layers, weights, codebook, past_outputs[:, None], past_codes[:, None])
        indices, tied = nearest(frame, candidates)
        output, decoded = _decode(layers, weights, codebook[indices], past_outputs, past_codes)
        past_outputs = np.concatenate([output, past_outputs[:, : -settings.channels]], 1)
        past_codes = np.concatenate([codebook[indices], past_codes[:, : -settings.channels]], 1)
        yield Frame(searched, decoded, output, indices, tied)


def run(settings: FraeSettings, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
    """Return the loss and outputs; with `training` also the gradients, and with `trace` each layer's inputs."""
    x, past_outputs = batch["x"], None
    if training and settings.cold_starts is not None:
        past_outputs = np.flip(x[:, : settings.history], 1).reshape(len(x), -1).copy()
        past_outputs[: settings.cold_starts] = 0
        x = x[:, settings.history :]
    tape = [frame if trace else frame._replace(searched=[]) for frame in frames(settings, weights, x, past_outputs)]
    y = np.stack([frame.output for frame in tape], 1)
    ties = np.stack([frame.tied for frame in tape], 1)
    # One flipped index changes all later state.
    undecided = np.broadcast_to(np.logical_or.accumulate(ties, 1)[..., None], y.shape)
    near_ties = int(ties.sum()) + sum(relu_ties(frame.decoded) for frame in tape)
    result = Pass(float(np.mean((y - x) ** 2)), y, near_ties=near_ties, undecided=undecided)
    if trace:
        calls = [call for frame in tape for call in frame.searched + frame.decoded]
        result.layer_inputs = [(call.layer.name, call.inputs) for call in calls]
    if training:
        result.gradients = _backward(settings, weights, tape, 2 * (y - x) / y.size)
    return result


def _decode(
    layers: SearchLayers, weights: Tensors, codes: np.ndarray, past_outputs: np.ndarray, past_codes: np.ndarray
) -> tuple[np.ndarray, list[DenseCall]]:
    gain = [apply_layer(layers.gain, weights, np.abs(past_codes))] if layers.gain else []
    scaled = codes * (1 + gain[0].outputs) if gain else codes
    predictor = apply_layer(layers.predictor, weights, past_outputs)
    skip = apply_layer(layers.skip, weights, past_codes)
    context = apply_layer(layers.context, weights, past_codes)
    code = apply_layer(layers.code, weights, codes, added=context.outputs)
    calls = [*gain, predictor, skip, context, code, *apply_layers(layers.decoder, weights, code.outputs)]
    return predictor.outputs + weights["quantiser.scale"] * (scaled + skip.outputs + calls[-1].outputs), calls


def _backward(settings: FraeSettings, weights: Tensors, tape: list[Frame], d_outputs: np.ndarray) -> Tensors:
    """Return the gradients of the trained weights. The choice of an index has none."""
    gradients = {name: np.zeros_like(value) for name, value in weights.items()}
    channels = settings.channels
    d_past_outputs = d_past_codes = np.zeros((len(d_outputs), settings.history * channels), d_outputs.dtype)

    def shifted(d_past: np.ndarray) -> np.ndarray:
        return np.pad(d_past[:, channels:], ((0, 0), (0, channels)))

    for frame, d_loss in zip(reversed(tape), d_outputs.swapaxes(0, 1)[::-1], strict=True):
        predictor, skip, context, code, *decoder = frame.decoded[settings.adaptive_gain :]
        d_output = d_loss + d_past_outputs[:, :channels]
        d_sum = weights["quantiser.scale"] * d_output
        d_hidden = back_through(decoder, weights, gradients, d_sum)
        d_code = d_sum + back_through([code], weights, gradients, d_hidden) + d_past_codes[:, :channels]
        d_from_here = back_through([skip], weights, gradients, d_sum)
        d_from_here += back_through([context], weights, gradients, back_to_sums(code, d_hidden))
        if settings.adaptive_gain:
            gain = frame.decoded[0]
            d_code += d_sum * gain.outputs
            d_from_here += np.sign(skip.inputs) * back_through([gain], weights, gradients, d_sum * code.inputs)
        np.add.at(gradients["quantiser.codebook"], frame.indices, d_code)
        if settings.feedback_gradient:
            d_past_outputs = shifted(d_past_outputs) + back_through([predictor], weights, gradients, d_output)
            d_past_codes = shifted(d_past_codes) + d_from_here
    return {name: gradient for name, gradient in gradients.items() if settings.trains(name)}
