"""The Keras forms of multi-head attention and of scaled dot-product attention."""

import math
from collections.abc import Sequence
from typing import Any

from keras import layers, ops

from harness.model.layouts import dense_kernel
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.activations import dropout
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.creation import above_diagonal
from models_tf.convert.ops.indexing import take
from models_tf.convert.ops.linear import layer_can_hold, matmul
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.ops.selecting import repeat_interleave
from models_tf.convert.ops.shapes import transpose
from models_tf.convert.tensor import Tensor, Unsupported
from models_tf.layer_map import ATTENTION_PARTS

_MASKED_SCORE = -1e30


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
    """Return the output and, if needed, the scores. `weights` and `biases` are in the order of ATTENTION_PARTS."""
    parameters = [*weights, *(biases or ())]
    if not layer_can_hold(*parameters):
        raise Unsupported("weights that are computed, or shared with a layer of another kind")
    config = {"num_heads": heads, "key_dim": weights[0].shape[0] // heads, "use_bias": biases is not None}
    layer, is_new = b.layer(layers.MultiHeadAttention, parameters, dropout=rate if b.state.dropout else 0.0, **config)
    query, key, value = (each.to_keras() for each in inputs)
    mask = None if visible is None else visible.to_keras()
    need_weights = need_weights and b.is_read(1)
    # Keras gives zeros for a query that may see nothing, as torch does, only when it also returns the scores.
    with_scores = need_weights or mask is not None
    results = layer(query, value, key, attention_mask=mask, return_attention_scores=with_scores)
    if is_new:
        by_role = {}
        for at, part in enumerate(ATTENTION_PARTS):
            by_role[f"{part}_kernel"] = weights[at].arranged(dense_kernel)
            by_role[f"{part}_bias"] = biases[at] if biases else None
        b.state.variables.bind(layer, by_role)
    if not need_weights:
        return [Tensor.plain(results[0] if with_scores else results)]
    output, scores = map(Tensor.plain, results)
    if inputs[0].dims[1] != inputs[1].dims[1]:  # Keras takes the scores to have a column for each query
        scores = take(b, scores, 3, b.arange(b.length(inputs[1], 1)))
    return [output, scores]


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
        key, value = (
            repeat_interleave(b, b.length(query, -3) // b.length(each, -3), each, -3) for each in (key, value)
        )
    factor: Any = scale
    if scale is None:
        width = b.length(query, -1)
        factor = 1 / math.sqrt(width) if isinstance(width, int) else Tensor.plain(ops.rsqrt(ops.cast(width, "float32")))
    scaled = b.combine(ops.multiply, query, factor)
    scores = matmul(b, scaled, transpose(b, key))
    if is_causal:
        scores = where(b, above_diagonal(b, b.length(query, -2), b.length(key, -2), 1), _MASKED_SCORE, scores)
    if attn_mask is not None:
        if attn_mask.kind == "bool":
            added = where(b, attn_mask, 0.0, _MASKED_SCORE)
        else:
            added = b.combine(ops.maximum, attn_mask, _MASKED_SCORE)
        scores = b.combine(ops.add, scores, added)
    result = matmul(b, dropout(b, scores.along(-1, ops.softmax), dropout_p), value)
    if attn_mask is None:
        return result
    # torch gives zeros for a query that may see nothing.
    seen = attn_mask if attn_mask.kind == "bool" else b.combine(ops.greater, attn_mask, -math.inf)
    return b.combine(ops.multiply, result, reduced(ops.max, seen.cast("float32"), -1))
