"""The FRAE twin."""

from harness.workloads.builtin.frae.description import FraeSettings
from harness.workloads.contract import Twin
from models_torch.twins.frae_chunks import ChunkedPass
from models_torch.twins.frae_model import Frae
from models_torch.twins.losses import squared_error


def twin(settings: FraeSettings, mode: str) -> Twin:
    model = Frae(**settings.model_arguments())
    model.encoder.requires_grad_(settings.train_encoder or mode == "export")
    if mode == "fused":
        from models_torch.twins.fused import FusedPass, lean_squared_error

        return Twin(model, lean_squared_error, FusedPass(model))
    if mode in ("compile", "cudagraph"):
        tuned = ChunkedPass(model, settings, compiled=mode == "compile")
        return Twin(model, squared_error, tuned, tuned.flags)
    return Twin(model, squared_error)
