"""The FRAE's whole time loop as one differentiable op, with kernels in Numba for the CPU and Triton for a GPU.

`cpu` and `cuda` each offer `forward` and `backward`, which prepare the arguments of `cpu_kernels` and `cuda_kernels`.
Throughout, a name `d_x` is the gradient of the loss with respect to `x`, and a layer's sums are its values before the
activation.
"""

import importlib
from typing import Any

import torch
from torch import Tensor

from harness.errors import Unavailable
from models_torch.twins.frae_model import Frae
from models_torch.twins.fused.network import Network

# Wider layers no longer fit the cache or the registers, and then the frameworks' own products are as good.
MAX_WIDTH = {"cpu": 256, "cuda": 128}


class FusedPass:
    """Stands in for calling the model. `kernels` names the device whose kernels run, if not that of the input."""

    def __init__(self, model: Frae, kernels: str | None = None) -> None:
        self.model = model
        self.kernels = kernels
        self.network = Network.of(model)

    def __call__(self, x: Tensor) -> Tensor:
        device = x.device.type if self.kernels is None else self.kernels
        if self.network.widest > MAX_WIDTH[device]:
            raise Unavailable(
                f"The fused kernel takes layers and a state of up to {MAX_WIDTH[device]} values on {device}, and "
                f"this model has {self.network.widest}. Use torch:compile or torch:eager."
            )
        if x.dtype != torch.float32 or torch.is_autocast_enabled(x.device.type):
            raise Unavailable("The fused kernel computes in float32 alone. Leave out --precision bf16.")
        layers: list[Any] = [*self.model.encoder, *self.model.decoder]
        weights = [weight for layer in layers for weight in (layer.weight, layer.bias)]
        codebook = self.model.quantiser.codebook if self.model.codebook_size else None
        kernels = importlib.import_module(f"{__name__}.{device}")
        output: Tensor = _Loop.apply(kernels, self.network, codebook, x.contiguous(), *weights)
        return output


class _Loop(torch.autograd.Function):
    """Gives autograd the `forward` and `backward` of the module `kernels`, which is `cpu` or `cuda`."""

    @staticmethod
    def forward(ctx: Any, kernels: Any, network: Network, codebook: Tensor | None, x: Tensor, *weights: Tensor) -> Any:
        y, kept = kernels.forward(network, weights, codebook, x)
        ctx.kernels = kernels
        ctx.network = network
        ctx.save_for_backward(codebook, x, y, kept, *weights)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        codebook, x, y, kept, *weights = ctx.saved_tensors
        needs_d_x = ctx.needs_input_grad[3]
        d_x, gradients = ctx.kernels.backward(ctx.network, weights, codebook, x, y, kept, d_y.contiguous(), needs_d_x)
        return None, None, None, d_x, *gradients


class _SquaredError(torch.autograd.Function):
    """The mean squared error, whose backward pass turns the saved errors into the gradient in place."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, x: Tensor) -> Tensor:
        ctx.errors = outputs - x
        ctx.count = x.numel()
        return torch.linalg.vector_norm(ctx.errors, dim=(1, 2)).square().sum() / x.numel()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None]:
        errors = vars(ctx).pop("errors")  # taken away, so that a second backward pass fails and is not wrong
        return errors.mul_(2 * d_loss / ctx.count), None


def lean_squared_error(outputs: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """Return the mean squared error, using only one temporary of the batch's size.

    Beside the fused loop, the temporaries of `mse_loss` would take a large share of the step.
    """
    loss: Tensor = _SquaredError.apply(outputs, batch["x"])
    return loss
