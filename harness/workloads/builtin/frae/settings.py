"""The FRAE's settings, and the layers that they describe."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.errors import InputError
from harness.workloads.settings import TrainingSettings, channels_setting, setting

ACTIVATIONS = ("tanh", "relu", "sigmoid", "swish", "elu", "linear")
ENCODERS = ("network", "search")
NETWORK_SETTINGS = ("latent", "latent_activation", "train_encoder")
"""These describe an encoder that is a network."""


class Dense(NamedTuple):
    name: str
    inputs: int
    outputs: int
    activation: str


class SearchLayers(NamedTuple):
    predictor: Dense
    """From the past outputs. It has no bias, and is not trained."""
    skip: Dense
    context: Dense
    """This and `skip` read the past codes."""
    gain: Dense | None
    """From the magnitudes of the past codes."""
    code: Dense
    """Its sums are joined by the context's, so it has no bias of its own."""
    decoder: list[Dense]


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
    encoder: str = setting("network", "search decodes every vector; train's codecs use it", choices=ENCODERS)
    adaptive_gain: bool = setting(False, "with search, scale each code by how large the last ones were")
    cold_starts: int | None = setting(None, "with search, a batch's windows that start from zeros; none is all", low=0)

    def __post_init__(self) -> None:
        if len(self.activations) not in (1, len(self.hidden)):
            raise InputError(
                f"There are {len(self.hidden)} hidden layers but {len(self.activations)} activations. "
                "Give one activation for each layer, or one for all."
            )
        if self.searches and not self.codebook_size:
            raise InputError("encoder=search needs a codebook to search. Add --set codebook_size=64, or another size.")
        if self.adaptive_gain and not self.searches:
            raise InputError("adaptive_gain needs encoder=search. Leave it out.")
        if self.cold_starts is not None and not (self.searches and self.window > self.history):
            raise InputError("cold_starts needs encoder=search, and a window longer than the history. Leave it out.")

    @property
    def searches(self) -> bool:
        return self.encoder == "search"

    @property
    def state_size(self) -> int:
        """The state holds past outputs and, with a search, as many past codes."""
        return (2 if self.searches else 1) * self.history * self.channels

    def trains(self, weight: str) -> bool:
        """Return whether Adam updates the weight of this name."""
        if self.searches:
            return weight not in ("predictor.kernel", "quantiser.scale")
        return weight.startswith(("encoder", "decoder") if self.train_encoder else "decoder")

    def model_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of both twins' `Frae` or, with a search, of their `SearchCodec`."""
        others = {field.name for field in dataclasses.fields(TrainingSettings)} | {"encoder", "cold_starts"}
        others |= set(NETWORK_SETTINGS) if self.searches else {"train_encoder", "adaptive_gain"}
        return {name: value for name, value in vars(self).items() if name not in others}

    def layers(self) -> tuple[list[Dense], list[Dense]]:
        """Return the layers of the encoder network, and those of its decoder."""
        hidden = self._hidden_units()

        def stack(prefix: str, inputs: int, units: list[tuple[int, str]]) -> list[Dense]:
            widths = [inputs + self.history * self.channels, *(size for size, _ in units)]
            return [Dense(f"{prefix}_{at}", widths[at], *unit) for at, unit in enumerate(units)]

        return (
            stack("encoder", self.channels, [*hidden, (self.latent, self.latent_activation)]),
            stack("decoder", self.latent, [*hidden[::-1], (self.channels, "linear")]),
        )

    def search_layers(self) -> SearchLayers:
        """Return the layers of the decoder that `encoder=search` uses."""
        past = self.history * self.channels
        (width, activation), *rest = [*self._hidden_units(), (self.channels, "linear")]
        widths = [width, *(size for size, _ in rest)]
        return SearchLayers(
            predictor=Dense("predictor", past, self.channels, "linear"),
            skip=Dense("skip", past, self.channels, "linear"),
            context=Dense("context", past, width, "linear"),
            gain=Dense("gain", past, self.channels, "linear") if self.adaptive_gain else None,
            code=Dense("code", self.channels, width, activation),
            decoder=[Dense(f"decoder_{at}", widths[at], *unit) for at, unit in enumerate(rest)],
        )

    def _hidden_units(self) -> list[tuple[int, str]]:
        activations = self.activations * len(self.hidden) if len(self.activations) == 1 else self.activations
        return list(zip(self.hidden, activations, strict=True))
