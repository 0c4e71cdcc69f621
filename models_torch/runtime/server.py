"""A torch model that answers NumPy inputs, eagerly or through torch.compile."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from harness.model.factory import UserCode
from harness.numerics import PARITY_TOLERANCES, relative_error
from harness.workloads.contract import Served
from harness.workloads.description import Tensors
from models_torch import compat
from models_torch.loops.rolling.rolled_forward import roll_in_place
from models_torch.runtime.trainer import uncompiled_notes


class TorchServer:
    def __init__(self, served: Served, mode: str, example: Tensors, device: torch.device) -> None:
        self.served = served
        self.mode = mode
        self.device = device
        served.model.to(device).eval()
        self.call: Callable[..., Any] = served.call
        self._notes: list[str] = []
        if any(isinstance(layer, nn.MultiheadAttention) for layer in served.model.modules()):
            self._try_fast_attention(example)
        if mode == "compile":
            if not getattr(served.model, "names_float64", False):  # then each of its calls is cast, and none recorded
                inputs = [torch.from_numpy(x).to(device) for x in example.values()]
                roll_in_place(served.model, inputs, mode, UserCode(), self._notes.append)
            self.call = torch.compile(served.call, dynamic=False)

    def _try_fast_attention(self, example: Tensors) -> None:
        """Turn torch's own fast path back on, as a user has it, unless it changes the outputs."""
        expected = self.answer(example)
        torch.backends.mha.set_fastpath_enabled(True)
        with contextlib.suppress(RuntimeError):
            errors = [relative_error(x, expected[name]) for name, x in self.answer(example).items()]
            if max(errors) <= PARITY_TOLERANCES["float32"]:
                return
        torch.backends.mha.set_fastpath_enabled(False)
        self._notes.append("Attention's fast path is off, since it gives padded positions other values.")

    @torch.inference_mode()
    def answer(self, inputs: Tensors) -> Tensors:
        outputs = self.call(*(torch.from_numpy(x).to(self.device) for x in inputs.values()))
        return {name: output.cpu().numpy() for name, output in zip(self.served.output_names, outputs, strict=True)}

    def compilations(self) -> int:
        return compat.compiled_graph_count()

    def notes(self) -> list[str]:
        return [*dict.fromkeys(self._notes)] + (uncompiled_notes(self.served.model) if self.mode == "compile" else [])

    def compiler_flags(self) -> dict[str, Any]:
        return {"dynamic": False} if self.mode == "compile" else {}
