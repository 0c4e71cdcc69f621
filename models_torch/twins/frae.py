"""The FRAE's twin in torch: the model, the pass that each mode takes, and what a port writes of it."""

from torch import Tensor

from harness.workloads.builtin.frae.description import FraeSettings
from harness.workloads.contract import EXPORT_MODE, ExportOptions, Twin
from harness.workloads.signatures import NEXT_STATE
from models_torch import compat
from models_torch.twins.frae_chunks import ChunkedPass
from models_torch.twins.frae_model import Frae
from models_torch.twins.losses import squared_error


def twin(settings: FraeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    model = Frae(**settings.model_arguments())
    model.encoder.requires_grad_(settings.train_encoder or mode == EXPORT_MODE)
    if mode == "fused":
        from models_torch.twins.fused import FusedPass, lean_squared_error

        return Twin(model, lean_squared_error, FusedPass(model))
    if mode in ("compile", "cudagraph"):
        tuned = ChunkedPass(model, settings, compiled=mode == "compile")
        return Twin(model, squared_error, tuned, tuned.flags)
    return Twin(model, squared_error, export=_export_options(model))


def _export_options(model: Frae) -> ExportOptions:
    def stream(frame: Tensor, state: Tensor) -> dict[str, Tensor]:
        result = model.step(frame, state)
        return {"output": result["output"], NEXT_STATE: result["state"]}

    def encoder(frame: Tensor, state: Tensor) -> dict[str, Tensor]:
        result = model.step(frame, state)
        return {"index": result["indices"].int(), NEXT_STATE: result["state"]}

    def decoder(index: Tensor, state: Tensor) -> dict[str, Tensor]:
        result = model.decode_step(model.quantiser.codebook[index.long()], state)
        return {"output": result["output"], NEXT_STATE: result["state"]}

    def scan_step(state: Tensor, frame: Tensor) -> tuple[Tensor, Tensor]:
        result = model.step(frame, state)
        return result["state"].clone(), result["output"].clone()  # a scan's results may not alias

    def forward(x: Tensor) -> Tensor:
        """Run the model in a loop that becomes ONNX's Scan. The exporter would unroll its own Python loop."""
        _, outputs = compat.scan(scan_step, model.initial_state(x.shape[0]), x.transpose(0, 1))
        return outputs.transpose(0, 1)

    return ExportOptions({"stream": stream, "encoder": encoder, "decoder": decoder}, forward)
