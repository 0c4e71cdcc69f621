"""The FRAE's hand-written Triton kernels, as one differentiable op.

They stay until the generated kernels of `models_torch.loops.gpu` have been timed beside them on a GPU. `cuda` prepares
the arguments of `cuda_kernels`. Throughout, a name `d_x` is the gradient of the loss with respect to `x`, and a layer's
sums are its values before the activation.
"""

from typing import Any

import torch
from torch import Tensor

from harness.errors import Unavailable
from models_torch.twins.frae_model import Frae
from models_torch.twins.frae_triton import cuda
from models_torch.twins.frae_triton.network import Network

# Wider layers no longer fit the registers, and then torch's own products are as good.
MAX_WIDTH = 128


def triton_pass(model: Frae, x: Tensor) -> Tensor:
    """Return what calling the model does."""
    network = Network.of(model)
    if network.widest > MAX_WIDTH:
        raise Unavailable(
            f"The fused kernel takes layers and a state of up to {MAX_WIDTH} values on cuda, and "
            f"this model has {network.widest}. Use torch:compile or torch:eager."
        )
    if x.dtype != torch.float32 or torch.is_autocast_enabled(x.device.type):
        raise Unavailable("The fused kernel computes in float32 alone. Leave out --precision bf16.")
    layers: list[Any] = [*model.encoder, *model.decoder]
    weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
    codebook = model.quantiser.codebook if model.codebook_size else None
    output: Tensor = _Loop.apply(network, codebook, x.contiguous(), *weights)
    return output


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: Network, codebook: Tensor | None, x: Tensor, *weights: Tensor) -> Any:
        y, kept = cuda.forward(network, weights, codebook, x)
        ctx.network = network
        ctx.save_for_backward(codebook, x, y, kept, *weights)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        codebook, x, y, kept, *weights = ctx.saved_tensors
        needs_d_x = ctx.needs_input_grad[2]
        d_x, gradients = cuda.backward(ctx.network, weights, codebook, x, y, kept, d_y.contiguous(), needs_d_x)
        return None, None, d_x, *gradients
