"""The feedback recurrent autoencoder: it compresses a multichannel signal frame by frame, with no delay."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.data.windows import Batch
from harness.errors import InputError
from harness.workloads.description import Tensors, dense_shapes
from harness.workloads.series import Autoencoder
from harness.workloads.settings import TrainingSettings, channels_setting, setting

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
        """What both twins' `Frae` takes."""
        own = {field.name for field in dataclasses.fields(self)} - {
            field.name for field in dataclasses.fields(TrainingSettings)
        }
        return {name: getattr(self, name) for name in own - {"train_encoder"}}

    def layers(self) -> tuple[list[Dense], list[Dense]]:
        """The encoder and the decoder."""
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
        """A codebook starts as latents of the sample, so that its vectors are in use."""
        from harness.workloads.builtin.frae.reference import latents

        weights = super().initial_weights(settings, sample)
        if settings.codebook_size:
            seen = latents(settings, weights, sample["x"][:, :200]).reshape(-1, settings.latent)
            generator = np.random.default_rng([settings.seed, 2])
            chosen = generator.choice(seen, settings.codebook_size)
            weights["quantiser.codebook"] = generator.normal(chosen, 0.1 * seen.std() + 1e-3).astype(np.float32)
        return weights

    def traced_input(self, x: np.ndarray) -> np.ndarray:
        return x[:2, :4]


WORKLOAD = Frae()
