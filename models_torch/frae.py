"""The FRAE twin."""

from harness.workloads.contract import Twin
from harness.workloads.frae import FraeSettings
from models_torch.frae_chunks import ChunkedPass
from models_torch.frae_model import Frae
from models_torch.losses import squared_error


def twin(settings: FraeSettings, mode: str) -> Twin:
    model = Frae(**settings.model_arguments())
    model.encoder.requires_grad_(settings.train_encoder or mode == "export")
    if mode == "fused":
        from models_torch.fused import FusedPass, lean_squared_error

        return Twin(model, lean_squared_error, FusedPass(model))
    if mode in ("compile", "cudagraph"):
        tuned = ChunkedPass(model, settings, compiled=mode == "compile")
        return Twin(model, squared_error, tuned, tuned.flags)
    return Twin(model, squared_error)
