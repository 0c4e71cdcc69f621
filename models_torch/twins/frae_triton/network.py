"""`Network`: a FRAE's sizes and activations, in the form that the kernels take."""

from typing import Any, NamedTuple

from models_torch.twins.frae_model import Frae

ACTIVATIONS = ("linear", "tanh", "relu", "sigmoid", "swish", "elu")
LINEAR, TANH, RELU, SIGMOID, SWISH, ELU = range(len(ACTIVATIONS))


class Network(NamedTuple):
    """The encoder's layers and then the decoder's, of which there are as many. Each tuple has an entry for each.

    The first layer of the encoder and that of the decoder also take the state.
    """

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    activations: tuple[int, ...]
    """Positions in `ACTIVATIONS`."""
    state: int
    """The number of values in the state."""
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
        """The size of the widest layer, or of the state if that is wider."""
        return max(*self.outputs, self.state)

    @property
    def first_decoder(self) -> int:
        """The position of the decoder's first layer."""
        return len(self.outputs) // 2
