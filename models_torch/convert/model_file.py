"""torch files: reading and running a `model.pt`."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from harness.data.scaling import Scaling
from harness.model.checkpoint import Checkpoint
from harness.porting.contract import Exporter, Imported, Opened
from harness.workloads.contract import LayerInputs
from models_torch import layer_map
from models_torch.convert.export import TorchExporter
from models_torch.convert.ported_model import load_model


def exporter(model: Checkpoint) -> Exporter:
    return TorchExporter(model)


def read_file(path: Path) -> Imported:
    ported = load_model(path)
    weights = layer_map.read(layer_map.slots(ported.model))
    for name, layer in layer_map.named_layers(ported.model):
        if isinstance(layer, nn.LSTM):  # further training may have moved the second bias
            weights[f"{name}.bias"] += layer.get_parameter("bias_hh_l0").detach().numpy()
    scaling = Scaling(ported.mean.tolist(), ported.scale.tolist()) if ported.scales else None
    return Imported(bytes(ported.architecture.tolist()).decode(), weights, scaling)


def open_file(path: Path, alone: bool) -> Opened:
    model = torch.inference_mode()(load_model(path).forward)
    return lambda x: {"output": model(torch.from_numpy(x)).numpy()}


@torch.no_grad()
def traced_file(path: Path, x: np.ndarray) -> LayerInputs:
    ported, raw = load_model(path), torch.from_numpy(x)
    return [*layer_map.layer_inputs(ported.model, ported.standardised(raw)), ("output", ported(raw).numpy())]
