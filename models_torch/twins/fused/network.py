"""A FRAE's sizes as the kernels take them."""

from typing import Any, NamedTuple

from models_torch.twins.frae_model import Frae

ACTIVATIONS = ("linear", "tanh", "relu", "sigmoid", "swish", "elu")
LINEAR, TANH, RELU, SIGMOID, SWISH, ELU = range(len(ACTIVATIONS))


class Network(NamedTuple):
    """The encoder's layers and then as many of the decoder's. The first of each also takes the state."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    activations: tuple[int, ...]
    state: int
    feedback_gradient: bool

    @classmethod
    def of(cls, model: Frae) -> "Network":
        layers: list[Any] = [*model.encoder, *model.decoder]
        return cls(
            tuple(layer.in_features for layer in layers),
            tuple(layer.out_features for layer in layers),
            tuple(ACTIVATIONS.index(name) for name in model.encoder.activations + model.decoder.activations),
            model.state_size,
            model.feedback_gradient,
        )

    @property
    def widest(self) -> int:
        return max(*self.outputs, self.state)

    @property
    def first_decoder(self) -> int:
        return len(self.outputs) // 2
