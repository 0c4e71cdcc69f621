"""The fused pass on a GPU: it launches the Triton kernels.

Whatever does not depend on the loop is done here, before or after it, in large products.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import triton
from torch import Tensor
from torch.nn import functional as F

from models_torch.twins import frae_model
from models_torch.twins.frae_triton import cuda_kernels
from models_torch.twins.frae_triton.network import ACTIVATIONS, Network

_WEIGHTS_IN_A_WARP = 32 * 128
_MOST_WARPS = 16


def constants(network: Network) -> dict[str, Any]:
    """Return the kernels' compile-time arguments for this network."""
    # The last layer is padded to the state's width, since its output becomes the state.
    padded = tuple(max(2, triton.next_power_of_2(width)) for width in (*network.outputs[:-1], network.state))
    weights_held = sum(width * padded[at - 1] for at, width in enumerate(padded))
    weights_held += padded[network.first_decoder] * padded[-1]  # the decoder's weights on the state
    code_width = network.outputs[network.first_decoder - 1]
    return {
        "OUTPUTS": network.outputs,
        "PADDED": padded,
        "STARTS": (0, *accumulate([*network.outputs, code_width])),
        "KINDS": network.activations,
        "STATE": network.state,
        "num_warps": min(_MOST_WARPS, triton.next_power_of_2(triton.cdiv(weights_held, _WEIGHTS_IN_A_WARP))),
    }


def forward(network: Network, weights: Sequence[Tensor], codebook: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs, and the tape, which holds each layer's sums and the code for every frame."""
    batch, length, channels = x.shape
    sizes = constants(network)
    kernels = _detached(weights[0::2])
    biases = _detached(weights[1::2])
    projected = F.linear(x, kernels[0][:, :channels], biases[0])
    y = torch.empty_like(x)
    tape = x.new_empty(batch, length, sizes["STARTS"][-1])
    # Without a codebook the kernel still needs some tensor in its place, which it does not read.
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
    """Return the gradient of `x` if it is needed, and that of each weight."""
    batch, length, channels = x.shape
    sizes = constants(network)
    d_tape = torch.empty_like(tape)
    kernels = _detached(weights[0::2])
    cuda_kernels.backward[(batch,)](d_y, kernels, tape, d_tape, length, FEEDBACK=network.feedback_gradient, **sizes)
    *sums, codes = tape.tensor_split(sizes["STARTS"][1:-1], 2)
    d_sums = d_tape.tensor_split(sizes["STARTS"][1:-1], 2)[:-1]
    states = [F.pad(y, (0, 0, past, 0))[:, :length] for past in range(1, network.state // channels + 1)]
    gradients = []
    for at, d_layer in enumerate(d_sums):
        if at == 0:
            inputs = torch.cat([x, *states], 2)
        elif at == network.first_decoder:
            inputs = torch.cat([codes, *states], 2)
        else:
            activation = ACTIVATIONS[network.activations[at - 1]]
            inputs = frae_model.ACTIVATIONS[activation](sums[at - 1])
        # One product for each sequence: a single one over all frames would keep few of the GPU's cores busy.
        gradients += [(d_layer.mT @ inputs).sum(0), d_layer.sum((0, 1))]
    d_x = d_sums[0] @ kernels[0][:, :channels] if needs_d_x else None
    return d_x, gradients


def _detached(weights: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(weight.detach().contiguous() for weight in weights)
