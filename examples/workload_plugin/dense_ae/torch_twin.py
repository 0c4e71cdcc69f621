"""The model in torch."""

from collections import OrderedDict

from torch import Tensor, nn

from dense_ae.description import DenseAeSettings
from twinbench.plugin import Twin


def twin(settings: DenseAeSettings, mode: str) -> Twin:
    """Return the model and its loss. They are the same in every mode."""
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        encoder=nn.Linear(settings.channels, settings.latent),
        activation=nn.Tanh(),
        decoder=nn.Linear(settings.latent, settings.channels),
    )
    return Twin(nn.Sequential(layers), squared_error)


def squared_error(outputs: Tensor, batch: dict[str, Tensor]) -> Tensor:
    return nn.functional.mse_loss(outputs, batch["x"])
