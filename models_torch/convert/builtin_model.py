"""A trained workload in torch, as a port runs and exports it, and reading it back from a `model.pt`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from harness.data.scaling import Scaling
from harness.model.checkpoint import Checkpoint
from harness.model.layer_trace import OUTPUT
from harness.model.ported_file import FileContent
from harness.workloads.contract import LayerCall, Served, Trace
from harness.workloads.signatures import WHOLE_MODEL, Run, Signature, Tensors
from models_torch import layer_map
from models_torch.convert.ported_model import PortedModel, load_model

_EXAMPLE_LENGTH = 5


class BuiltinModel:
    """The checkpoint's twin, with its scaling around it."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.model = PortedModel(checkpoint.workload, checkpoint.settings).eval().requires_grad_(False)
        layer_map.write(layer_map.slots(self.model.model), checkpoint.state.weights)
        if scaling := checkpoint.preprocessing.scaling:
            self.model.mean = torch.tensor(scaling.mean)
            self.model.scale = torch.tensor(scaling.scale)
        spec = checkpoint.workload.input_spec(checkpoint.settings)
        self.example = {"x": np.ones((1, spec.length or _EXAMPLE_LENGTH, spec.channels), spec.dtype)}

    def run(self, inputs: Tensors) -> Tensors:
        return _run(self.model, inputs)

    @torch.no_grad()
    def trace(self, inputs: Tensors) -> Trace:
        return layer_map.as_arrays(self.traced(torch.tensor(inputs["x"])))

    def served(self) -> Served:
        return Served(self.model, lambda x: [self.model(x)], ["output"], twin_model=self.model.model)

    def load_weights(self, path: Path) -> None:
        self.model = load_model(path)

    def traced(self, *inputs: Tensor) -> Trace:
        with layer_map.recorded_inputs(self.model.model) as calls:
            output = self.model(*inputs)
        return [*calls, LayerCall(OUTPUT, inputs=output)]

    def function(self, signature: Signature) -> Callable[..., list[Tensor]]:
        ported, options = self.model, self.model.export_options
        if signature.name == WHOLE_MODEL:
            forward = options.forward or ported.model
            return lambda x: [ported.restored(forward(ported.standardised(x)))]

        def step(frame: Tensor, state: Tensor) -> list[Tensor]:
            if signature.streams == "x":
                frame = ported.standardised(frame)
            results = options.signatures[signature.name](frame, state)
            return [ported.restored(results[name]) if name == "output" else results[name] for name in signature.outputs]

        return step


def read_file(path: Path) -> FileContent:
    ported = load_model(path)
    weights = layer_map.read(layer_map.slots(ported.model))
    for name, layer in layer_map.named_layers(ported.model):
        if isinstance(layer, nn.LSTM):  # further training may have moved the second bias, which a checkpoint lacks
            weights[f"{name}.bias"] += layer_map.read(layer_map.layer_slots(layer)[""])["recurrent_bias"]
    scaling = Scaling(ported.mean.tolist(), ported.scale.tolist()) if ported.scales else None
    return FileContent(bytes(ported.architecture.tolist()).decode(), weights, scaling)


def open_file(path: Path) -> Run:
    model = load_model(path)
    return lambda inputs: _run(model, inputs)


@torch.inference_mode()
def _run(model: PortedModel, inputs: Tensors) -> Tensors:
    return {"output": model(torch.tensor(inputs["x"])).numpy()}
