"""The feedback recurrent autoencoder: it compresses a multichannel signal frame by frame, with no delay."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.data.windows import Batch
from harness.errors import InputError
from harness.workloads.contract import Predictor
from harness.workloads.description import Tensors, dense_shapes
from harness.workloads.series import Autoencoder
from harness.workloads.settings import TrainingSettings, channels_setting, setting
from harness.workloads.signatures import NEXT_STATE, STATE, Signature, TensorSpec

ACTIVATIONS = ("tanh", "relu", "sigmoid", "swish", "elu", "linear")


class Dense(NamedTuple):
    name: str
    inputs: int
    outputs: int
    activation: str


@dataclass(frozen=True)
class FraeSettings(TrainingSettings):
    channels: int = channels_setting()
    hidden: tuple[int, ...] = setting((20, 20), "hidden layer sizes; may be empty")
    activations: tuple[str, ...] = setting(("tanh",), "one for each hidden layer, or one for all", choices=ACTIVATIONS)
    latent: int = setting(6, "values in a frame's code")
    latent_activation: str = setting("swish", "activation of the code", choices=ACTIVATIONS)
    history: int = setting(1, "past outputs in the state")
    feedback_gradient: bool = setting(True, "false stops the gradient at the state")
    codebook_size: int = setting(0, "vectors of the quantiser; 0 means none", low=0, high=2**16)
    train_encoder: bool = setting(True, "false freezes it, as train does once a codebook is fitted")

    def __post_init__(self) -> None:
        if len(self.activations) not in (1, len(self.hidden)):
            raise InputError(
                f"There are {len(self.hidden)} hidden layers but {len(self.activations)} activations. "
                "Give one activation for each layer, or one for all."
            )

    def model_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of both twins' `Frae`."""
        shared = {field.name for field in dataclasses.fields(TrainingSettings)} | {"train_encoder"}
        return {name: value for name, value in vars(self).items() if name not in shared}

    def layers(self) -> tuple[list[Dense], list[Dense]]:
        """Return the layers of the encoder, and those of the decoder."""
        activations = self.activations * len(self.hidden) if len(self.activations) == 1 else self.activations
        hidden = list(zip(self.hidden, activations, strict=True))

        def stack(prefix: str, inputs: int, units: list[tuple[int, str]]) -> list[Dense]:
            widths = [inputs + self.history * self.channels, *(size for size, _ in units)]
            return [Dense(f"{prefix}_{at}", widths[at], *unit) for at, unit in enumerate(units)]

        return (
            stack("encoder", self.channels, [*hidden, (self.latent, self.latent_activation)]),
            stack("decoder", self.latent, [*hidden[::-1], (self.channels, "linear")]),
        )


class Frae(Autoencoder):
    name = "frae"
    summary = "feedback recurrent autoencoder"
    defaults = FraeSettings()
    feeds_back = True

    def step_values(self, settings: FraeSettings) -> int:
        encoder, decoder = settings.layers()
        frames = settings.window * sum(layer.inputs + layer.outputs for layer in encoder + decoder)
        return settings.batch_size * (frames + settings.codebook_size * settings.latent)

    def shapes(self, settings: FraeSettings) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for layer in itertools.chain(*settings.layers()):
            shapes |= dense_shapes(layer.name, layer.inputs, layer.outputs)
        if settings.codebook_size:
            shapes["quantiser.codebook"] = (settings.codebook_size, settings.latent)
        return shapes

    def trained_shapes(self, settings: FraeSettings) -> dict[str, tuple[int, ...]]:
        shapes = super().trained_shapes(settings)
        return {name: shape for name, shape in shapes.items() if settings.train_encoder or name.startswith("decoder")}

    def initial_weights(self, settings: FraeSettings, sample: Batch) -> Tensors:
        """Return seeded weights. A codebook starts as latents of the sample, so that its vectors are in use."""
        from harness.workloads.builtin.frae.reference import latents

        weights = super().initial_weights(settings, sample)
        if settings.codebook_size:
            seen = latents(settings, weights, sample["x"][:, :200]).reshape(-1, settings.latent)
            generator = np.random.default_rng([settings.seed, 2])
            chosen = generator.choice(seen, settings.codebook_size)
            weights["quantiser.codebook"] = generator.normal(chosen, 0.1 * seen.std() + 1e-3).astype(np.float32)
        return weights

    def traced_batch(self, batch: Batch) -> Batch:
        return {"x": batch["x"][:2, :4]}

    def extra_signatures(self, settings: FraeSettings) -> list[Signature]:
        """Return the stream, which takes one frame at a time, and with a codebook also its two halves."""
        state = {STATE: TensorSpec((None, settings.history * settings.channels))}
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


WORKLOAD = Frae()
