"""Multi-head attention as one node, which torch.export would take apart."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from models_torch.convert.opaque_op import are_computed, stand_in


def attention(
    args: Sequence[Any], named: dict[str, Any], boolean: Callable[[Any], Any]
) -> tuple[Tensor, Tensor | None] | None:
    """None for what Keras's layer lacks: masks of any values, added keys and computed weights.

    `boolean` gives back the mask from which torch has made a float one.
    """
    query, key, value, _, heads, packed, bias, bias_k, _, add_zero, rate, output_weight, output_bias = args
    pairs, padded = boolean(named.get("attn_mask")), boolean(named.get("key_padding_mask"))
    separate = [named[f"{part}_proj_weight"] for part in "qkv"] if named.get("use_separate_proj_weight") else None
    if are_computed([*(separate or [packed]), output_weight]):
        return None
    extras = bias_k, named.get("static_k"), named.get("static_v")
    if query.dim() != 3 or add_zero or any(extra is not None for extra in extras):
        return None
    if any(mask is not None and mask.dtype != torch.bool for mask in (pairs, padded)):
        return None
    length, batch, width = query.shape
    hidden = None if pairs is None else pairs[None, None] if pairs.dim() == 2 else pairs.unflatten(0, (batch, heads))
    if padded is not None:
        hidden = padded[:, None, None] if hidden is None else hidden | padded[:, None, None]
    output, chances = stand_in(
        "attention",
        [(batch, length, width), (batch, heads, length, key.shape[0])],
        inputs=[each.transpose(0, 1) for each in (query, key, value)],
        weights=[*(separate or packed.chunk(3)), output_weight],
        biases=None if bias is None else [*bias.chunk(3), output_bias],
        visible=None if hidden is None else ~hidden,
        heads=heads,
        rate=rate,
        need_weights=named.get("need_weights", True),
    )
    chances = chances.mean(1) if named.get("average_attn_weights", True) else chances
    return output.transpose(0, 1), chances if named.get("need_weights", True) else None
