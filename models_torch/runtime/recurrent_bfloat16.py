"""Making recurrent layers compute in bfloat16 on a GPU. Under any autocast, cuDNN's compute in float16."""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from models_torch import compat


def keep_recurrent_layers_in_bfloat16(model: nn.Module) -> None:
    """Let each of the model's recurrent layers run outside autocast, on bfloat16 copies of its weights and inputs."""
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            # The copy shares the layer's parameters, and keeps the stock `forward`.
            layer.forward = functools.partial(_call_in_bfloat16, copy.copy(layer), layer)


def _call_in_bfloat16(stock: nn.RNNBase, layer: nn.RNNBase, *args: Any, **named: Any) -> Any:
    weights = {name: weight.bfloat16() for name, weight in layer.named_parameters()}
    args, named = compat.map_tensors(_floats_in_bfloat16, (args, named))
    stock.training = layer.training
    with torch.autocast(next(layer.parameters()).device.type, enabled=False):
        return torch.func.functional_call(stock, weights, args, named)


def _floats_in_bfloat16(x: Tensor) -> Tensor:
    return x.bfloat16() if x.is_floating_point() else x
