"""Around the Triton kernels: what does not depend on the loop is done before or after it, in large products."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional as F

from models_torch.twins import frae_model
from models_torch.twins.fused import cuda_kernels
from models_torch.twins.fused.network import ACTIVATIONS, Network

_WEIGHTS_IN_A_WARP = 32 * 128
_MOST_WARPS = 16


def constants(network: Network) -> dict[str, Any]:
    """The last layer is padded to the state's width, since its output becomes the state."""
    padded = tuple(max(2, triton.next_power_of_2(width)) for width in (*network.outputs[:-1], network.state))
    held = sum(width * padded[at - 1] for at, width in enumerate(padded)) + padded[network.first_decoder] * padded[-1]
    return {
        "OUTPUTS": network.outputs,
        "PADDED": padded,
        "STARTS": (0, *accumulate([*network.outputs, network.outputs[network.first_decoder - 1]])),
        "KINDS": network.activations,
        "STATE": network.state,
        "num_warps": min(_MOST_WARPS, triton.next_power_of_2(triton.cdiv(held, _WEIGHTS_IN_A_WARP))),
    }


def forward(network: Network, weights: Sequence[Tensor], codebook: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs, and the tape of every frame's sums and code."""
    (batch, length, channels), sizes = x.shape, constants(network)
    kernels, biases = (tuple(weight.detach().contiguous() for weight in weights[part::2]) for part in (0, 1))
    projected = F.linear(x, kernels[0][:, :channels], biases[0])
    y, tape = torch.empty_like(x), x.new_empty(batch, length, sizes["STARTS"][-1])
    vectors, count = (x, 0) if codebook is None else (codebook.contiguous(), len(codebook))
    cuda_kernels.forward[(batch,)](projected, kernels, biases, vectors, tape, y, length, CODES=count, **sizes)
    return y, tape


def backward(
    network: Network,
    weights: Sequence[Tensor],
    codebook: Tensor | None,
    x: Tensor,
    y: Tensor,
    tape: Tensor,
    d_y: Tensor,
    needs_d_x: bool,
) -> tuple[Tensor | None, list[Tensor]]:
    (batch, length, channels), sizes, d_tape = x.shape, constants(network), torch.empty_like(tape)
    kernels = tuple(kernel.detach().contiguous() for kernel in weights[::2])
    cuda_kernels.backward[(batch,)](d_y, kernels, tape, d_tape, length, FEEDBACK=network.feedback_gradient, **sizes)
    *sums, codes = tape.tensor_split(sizes["STARTS"][1:-1], 2)
    d_sums = d_tape.tensor_split(sizes["STARTS"][1:-1], 2)[:-1]
    states = [F.pad(y, (0, 0, past, 0))[:, :length] for past in range(1, network.state // channels + 1)]
    gradients = []
    for at, d_layer in enumerate(d_sums):
        if at in (0, network.first_decoder):
            inputs = torch.cat([codes if at else x, *states], 2)
        else:
            inputs = frae_model.ACTIVATIONS[ACTIVATIONS[network.activations[at - 1]]](sums[at - 1])
        # One product for each sequence: a single one over all frames would keep few of the GPU's cores busy.
        gradients += [(d_layer.mT @ inputs).sum(0), d_layer.sum((0, 1))]
    return d_sums[0] @ kernels[0][:, :channels] if needs_d_x else None, gradients
