"""Attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.activations import dropout
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.creation import above_diagonal
from models_tf.convert.ops.indexing import repeat_interleave
from models_tf.convert.ops.linear import matmul, owned
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.ops.shapes import transpose
from models_tf.convert.tensor import Tensor, Unsupported

_HIDDEN = -1e30


@op("attention", raw=("weights", "biases"))
def multi_head(
    b: Builder,
    inputs: Sequence[Tensor],
    weights: Sequence[Any],
    biases: Sequence[Any] | None,
    visible: Tensor | None,
    heads: int,
    rate: float,
    need_weights: bool,
) -> list[Tensor]:
    if not owned(*weights, *(biases or ())):
        raise Unsupported("weights that are computed, or shared with a layer of another kind")
    config = {"num_heads": heads, "key_dim": weights[0].shape[0] // heads, "use_bias": biases is not None}
    layer, new = b.layer(
        layers.MultiHeadAttention, [*weights, *(biases or ())], dropout=rate * b.shared.dropout, **config
    )
    query, key, value = (each.laid() for each in inputs)
    mask = None if visible is None else visible.laid()
    results = layer(query, value, key, attention_mask=mask, return_attention_scores=need_weights)
    for at, dense in enumerate([layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense] * new):
        b.shared.variables.bind(layer, dense.kernel, weights[at].arranged(np.transpose))
        if biases:
            b.shared.variables.bind(layer, dense.bias, biases[at])
    return [Tensor.plain(each) for each in (results if need_weights else [results])]


@op("scaled_dot_product_attention")
def dot_product(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (repeat_interleave(b, each, query.shape[-3] // each.shape[-3], -3, None) for each in (key, value))  # type: ignore[operator]
    scaled = b.combine(ops.multiply, query, 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale)
    scores = matmul(b, scaled, transpose(b, key))
    if is_causal:
        scores = where(b, above_diagonal(b, b.length(query, -2), b.length(key, -2), 1), _HIDDEN, scores)
    if attn_mask is not None:
        added = (
            where(b, attn_mask, 0.0, _HIDDEN)
            if attn_mask.kind == "bool"
            else b.combine(ops.maximum, attn_mask, _HIDDEN)
        )
        scores = b.combine(ops.add, scores, added)
    result = matmul(b, dropout(b, scores.along(-1, ops.softmax), dropout_p), value)
    if attn_mask is None:
        return result
    # torch gives zeros for a query that may see nothing.
    seen = attn_mask if attn_mask.kind == "bool" else b.combine(ops.greater, attn_mask, -math.inf)
    return b.combine(ops.multiply, result, reduced(ops.max, seen.cast("float32"), -1))
