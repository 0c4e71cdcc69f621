"""The stand-in for multi-head attention. It keeps the layer as one node, which torch.export would take apart."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from models_torch.convert.opaque_op import any_computed, stand_in


def attention(
    args: Sequence[Any], named: dict[str, Any], boolean_mask: Callable[[Any], Any]
) -> tuple[Tensor, Tensor | None] | None:
    """Return what `F.multi_head_attention_forward` would for these arguments, from one `attention` node.

    Return None for what Keras's layer lacks: masks that are not boolean, added keys and computed weights.
    `boolean_mask` gives back the mask from which torch has made a float one.
    """
    query, key, value, _, heads, packed_weight, bias, bias_k, _, add_zero, rate, output_weight, output_bias = args
    pair_mask = boolean_mask(named.get("attn_mask"))
    padding_mask = boolean_mask(named.get("key_padding_mask"))
    separate_weights = None
    if named.get("use_separate_proj_weight"):
        separate_weights = [named[f"{part}_proj_weight"] for part in "qkv"]
    if query.dim() != 3 or any_computed([*(separate_weights or [packed_weight]), output_weight]):
        return None
    if add_zero or any(extra is not None for extra in (bias_k, named.get("static_k"), named.get("static_v"))):
        return None
    if any(mask is not None and mask.dtype != torch.bool for mask in (pair_mask, padding_mask)):
        return None
    length, batch, width = query.shape
    hidden = _merged_mask(pair_mask, padding_mask, batch, heads)
    need_weights = named.get("need_weights", True)
    output, scores = stand_in(
        "attention",
        [(batch, length, width), (batch, heads, length, key.shape[0])],
        inputs=[each.transpose(0, 1) for each in (query, key, value)],
        weights=[*(separate_weights or packed_weight.chunk(3)), output_weight],
        biases=None if bias is None else [*bias.chunk(3), output_bias],
        visible=None if hidden is None else ~hidden,
        heads=heads,
        rate=rate,
        need_weights=need_weights,
    )
    if named.get("average_attn_weights", True):
        scores = scores.mean(1)
    return output.transpose(0, 1), scores if need_weights else None


def _merged_mask(pair_mask: Tensor | None, padding_mask: Tensor | None, batch: int, heads: int) -> Tensor | None:
    """Return one mask of the hidden keys, which broadcasts to (batch, heads, queries, keys)."""
    hidden = None
    if pair_mask is not None:
        hidden = pair_mask[None, None] if pair_mask.dim() == 2 else pair_mask.unflatten(0, (batch, heads))
    if padding_mask is not None:
        padded = padding_mask[:, None, None]
        hidden = padded if hidden is None else hidden | padded
    return hidden
