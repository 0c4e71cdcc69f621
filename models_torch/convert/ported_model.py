"""The module whose state dict is a port's `model.pt`."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.errors import InputError
from harness.files import PathLike
from harness.model.architecture import architecture_name, not_ours, parse_architecture
from harness.workloads.contract import EXPORT_MODE
from harness.workloads.description import ModelWorkload


class PortedModel(nn.Module):
    """A twin, `model`, that takes raw data. An autoencoder gives raw data too."""

    architecture: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, workload: ModelWorkload, settings: Any) -> None:
        super().__init__()
        twin = workload.twin("torch", settings, EXPORT_MODE)
        self.model: Any = twin.model
        self.export_options = twin.export
        self.scales = workload.takes_scaled_data
        self.register_buffer(
            "architecture", torch.tensor(list(architecture_name(workload, settings).encode()), dtype=torch.uint8)
        )
        if self.scales:
            self.register_buffer("mean", torch.zeros(settings.channels))
            self.register_buffer("scale", torch.ones(settings.channels))

    def forward(self, x: Tensor) -> Tensor:
        return self.restored(self.model(self.standardised(x)))

    def standardised(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.scale if self.scales else x

    def restored(self, output: Tensor) -> Tensor:
        return output * self.scale + self.mean if self.scales else output


def load_model(path: PathLike) -> PortedModel:
    """Open a `model.pt`, in inference mode. Save it again with `torch.save(model.state_dict(), path)`."""
    try:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which are never loaded. "
            "Save it with torch.save(model.state_dict(), path)."
        ) from error
    if not isinstance(tensors, dict) or not isinstance(tensors.get("architecture"), Tensor):
        raise not_ours(path)
    name = bytes(tensors["architecture"].byte().flatten().tolist()).decode(errors="replace")
    model = PortedModel(*parse_architecture(name, Path(path)))
    try:
        model.load_state_dict({**tensors, "architecture": model.architecture})
    except RuntimeError as error:
        raise InputError(f"{path} does not fit its own architecture: {' '.join(str(error).split())[:300]}") from error
    return model.eval()
