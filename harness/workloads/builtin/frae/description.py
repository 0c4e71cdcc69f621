"""The feedback recurrent autoencoder: it compresses a multichannel signal frame by frame, with no delay."""

import dataclasses
import itertools

import numpy as np

from harness.data.examples import Examples
from harness.data.recordings import Recordings
from harness.data.windows import Batch
from harness.workloads.builtin.frae import reference
from harness.workloads.builtin.frae.settings import FraeSettings
from harness.workloads.contract import Predictor
from harness.workloads.description import Tensors, dense_shapes
from harness.workloads.series import Autoencoder
from harness.workloads.signatures import NEXT_STATE, STATE, Signature, TensorSpec


class Frae(Autoencoder):
    name = "frae"
    summary = "feedback recurrent autoencoder"
    defaults = FraeSettings()
    feeds_back = True

    def step_values(self, settings: FraeSettings) -> int:
        if settings.searches:
            width = settings.channels + sum(settings.hidden)
            return settings.batch_size * (settings.window + settings.codebook_size) * width
        encoder, decoder = settings.layers()
        frames = settings.window * sum(layer.inputs + layer.outputs for layer in encoder + decoder)
        return settings.batch_size * (frames + settings.codebook_size * settings.latent)

    def shapes(self, settings: FraeSettings) -> dict[str, tuple[int, ...]]:
        if settings.searches:
            return _search_shapes(settings)
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in itertools.chain(*settings.layers()):
            shapes |= dense_shapes(layer.name, layer.inputs, layer.outputs)
        if settings.codebook_size:
            shapes["quantiser.codebook"] = (settings.codebook_size, settings.latent)
        return shapes

    def trained_shapes(self, settings: FraeSettings) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, shape in self.shapes(settings).items() if settings.trains(name)}

    def initial_weights(self, settings: FraeSettings, sample: Batch) -> Tensors:
        """Return seeded weights. A codebook starts near the sample's latents or frames, so that it is in use."""
        weights = super().initial_weights(settings, sample)
        if not settings.codebook_size:
            return weights
        seen = sample["x"][:, :200]
        if settings.searches:
            weights["predictor.kernel"] /= 2  # which keeps it stable
            weights["quantiser.scale"] = np.array([0.75], np.float32)
        else:
            seen = reference.latents(settings, weights, seen)
        generator = np.random.default_rng([settings.seed, 2])
        chosen = generator.choice(seen.reshape(-1, seen.shape[-1]), settings.codebook_size)
        weights["quantiser.codebook"] = generator.normal(chosen, 0.1 * seen.std() + 1e-3).astype(np.float32)
        return weights

    def smaller(self, settings: FraeSettings) -> FraeSettings:
        if settings.cold_starts is None:
            return super().smaller(settings)
        return dataclasses.replace(settings, window=max(settings.history + 1, settings.window // 5))

    def multiply_adds(self, settings: FraeSettings) -> int:
        if not settings.searches:
            return super().multiply_adds(settings)
        layers = settings.search_layers()
        decoding = super().multiply_adds(settings) // settings.window
        each_candidate = sum(layer.inputs * layer.outputs for layer in layers.decoder)
        search = decoding + (settings.codebook_size - 1) * each_candidate
        frames = settings.window - (0 if settings.cold_starts is None else settings.history)
        # A step is taken to be three forward passes, and the search has no backward pass.
        return frames * (decoding + search // 3)

    def validates_recordings(self, settings: FraeSettings) -> bool:
        return settings.searches

    def recordings_loss(self, settings: FraeSettings, weights: Tensors, recordings: Recordings) -> float:
        return reference.code_recordings(settings, weights, recordings).distortion

    def trivial_loss(self, settings: FraeSettings, examples: Examples) -> float:
        if settings.searches:
            return float(np.mean(np.square(Recordings.of(examples.validation).rows(), dtype=np.float64)))
        return super().trivial_loss(settings, examples)

    def traced_batch(self, batch: Batch) -> Batch:
        return {"x": batch["x"][:2, :4]}

    def extra_signatures(self, settings: FraeSettings) -> list[Signature]:
        """Return the stream, which takes one frame at a time, and with a codebook also its two halves."""
        state = {STATE: TensorSpec((None, settings.state_size))}
        from_frame = {"frame": TensorSpec((None, settings.channels)), **state}
        from_index = {"index": TensorSpec((None,), "int32"), **state}
        stream = Signature("stream", from_frame, ("output", NEXT_STATE), streams="x")
        if not settings.codebook_size:
            return [stream]
        # An encoder and its decoder must compute the very same state, which two quantised files would not.
        encoder = Signature("encoder", from_frame, ("index", NEXT_STATE), quantisable=False, streams="x")
        decoder = Signature("decoder", from_index, ("output", NEXT_STATE), quantisable=False, streams="index")
        return [stream, encoder, decoder]

    def extra_outputs(self, settings: FraeSettings, predictor: Predictor, x: np.ndarray) -> Tensors:
        if not settings.codebook_size:
            return {}
        return {"index": predictor.call("run", x)["indices"].astype(np.int32)}


def _search_shapes(settings: FraeSettings) -> dict[str, tuple[int, ...]]:
    layers = settings.search_layers()
    shapes: dict[str, tuple[int, ...]] = {
        "quantiser.codebook": (settings.codebook_size, settings.channels),
        "quantiser.scale": (1,),
    }
    for layer in filter(
        None, (layers.predictor, layers.gain, layers.skip, layers.context, layers.code, *layers.decoder)
    ):
        shapes |= dense_shapes(layer.name, layer.inputs, layer.outputs)
    del shapes["predictor.bias"], shapes["code.bias"]
    return shapes


WORKLOAD = Frae()
