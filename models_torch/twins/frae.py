"""The FRAE's twin in torch: the model, the pass that each mode takes, and what a port writes of it."""

import functools

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

from harness.errors import Unavailable
from harness.workloads.builtin.frae.settings import FraeSettings
from harness.workloads.contract import EXPORT_MODE, ExportOptions, Twin
from harness.workloads.signatures import NEXT_STATE
from models_torch import compat
from models_torch.loops.compiling import compiler_options
from models_torch.loops.scan import SCAN_MODES, LoopRunner
from models_torch.twins.frae_model import Frae, scan_frames
from models_torch.twins.losses import lean_squared_error, squared_error
from models_torch.twins.search_codec import SearchCodec


def twin(settings: FraeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    if settings.searches:
        return _search_twin(settings, mode)
    model = Frae(**settings.model_arguments())
    model.encoder.requires_grad_(settings.train_encoder or mode == EXPORT_MODE)
    if mode == "fused":
        forward = functools.partial(_fused_pass, model, LoopRunner(mode))
        return Twin(model, lambda outputs, batch: lean_squared_error(outputs, batch["x"]), forward)
    if mode in SCAN_MODES:
        forward = functools.partial(scanned_pass, model, LoopRunner(SCAN_MODES[mode]))
        return Twin(model, squared_error, forward, compiler_options() if mode == "compile" else {})
    return Twin(model, squared_error, export=_export_options(model))


def _search_twin(settings: FraeSettings, mode: str) -> Twin:
    if mode == "fused":
        raise Unavailable("The fused kernel cannot search a codebook with the decoder. Use torch:eager.")
    model = SearchCodec(**settings.model_arguments())
    if mode == EXPORT_MODE:
        return Twin(model, squared_error, export=_export_options(model))
    step = torch.compile(model.step, dynamic=False) if mode == "compile" else model.step

    def forward(x: Tensor) -> Tensor:
        state = model.initial_state(len(x))
        if model.training and settings.cold_starts is not None:
            past, x = x[:, : settings.history].flip(1).flatten(1), x[:, settings.history :]
            state[settings.cold_starts :, : past.shape[1]] = past[settings.cold_starts :]
        return scan_frames(step, x, state, ["output"])["output"]

    return Twin(
        model, lambda outputs, batch: squared_error(outputs, {"x": batch["x"][:, -outputs.shape[1] :]}), forward
    )


@wrap_torch_function(lambda latents, codebook: (latents, codebook))
def nearest_row(latents: Tensor, codebook: Tensor) -> Tensor:
    """Return the codebook's nearest row for each latent. `scan` records this as one op."""
    return codebook[(latents[:, None] - codebook).square().sum(-1).argmin(-1)]


def scanned_pass(model: Frae, runner: LoopRunner, x: Tensor) -> Tensor:
    """Return what calling the model does, with its loop run as `scan` runs it."""

    def step(states: list[Tensor], frames: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        code = model.encoder(torch.cat([*frames, *states], -1))
        if model.codebook_size:
            code = nearest_row(code.detach(), model.quantiser.codebook) + (code - code.detach())
        result = model.decode_step(code, states[0])
        return [result["state"]], [result["output"]]

    _, (outputs,) = runner.run_loop(step, [model.initial_state(len(x))], [x.transpose(0, 1)], list(model.buffers()))
    return outputs.transpose(0, 1)


def _fused_pass(model: Frae, runner: LoopRunner, x: Tensor) -> Tensor:
    if not x.is_cuda:
        return scanned_pass(model, runner, x)
    from models_torch.twins.frae_triton import triton_pass

    return triton_pass(model, x)


def _export_options(model: Frae | SearchCodec) -> ExportOptions:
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
