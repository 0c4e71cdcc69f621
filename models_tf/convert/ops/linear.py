"""Dense layers, matrix products and embeddings."""

from typing import Any

import numpy as np
from keras import layers, ops

from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.indexing import taken
from models_tf.convert.tensor import Tensor, Unsupported, Weight


def owned(*values: Any) -> bool:
    """Whether a stock layer can hold these as its variables. Computed and tied weights go through ops instead."""
    return all(value is None or isinstance(value, Weight) for value in values)


def _dense(b: Builder, x: Tensor, kernel: Weight, bias: Any) -> Tensor:
    wide = x.widened(max(2, x.rank)).ending(-1)
    own = bias if isinstance(bias, Weight) and bias.shape == kernel.shape[1:] else None
    weights = {"kernel": kernel, "bias": own}
    y = wide.holding(b.apply(layers.Dense, wide.keras, weights, units=kernel.shape[1], use_bias=own is not None))
    y = y if bias is own else b.combine(ops.add, y, bias)
    return y.without(0) if x.rank == 1 else y


@op("linear", raw=("weight", "bias"))
def linear(b: Builder, x: Tensor, weight: Any, bias: Any) -> Tensor:
    if owned(weight) and len(weight.shape) == 2:
        return _dense(b, x, weight.arranged(np.transpose), bias)
    matrix = b.tensor(weight)
    y = matmul(b, x, matrix.permuted(range(matrix.rank)[::-1]))
    return y if bias is None else b.combine(ops.add, y, bias)


@op("matmul", "mm", "bmm", "mv", "dot", raw=("other", "mat2"))
def matmul(b: Builder, x: Tensor, other: Any = None, **named: Any) -> Tensor:
    (other,) = named.values() or (other,)
    if isinstance(other, Weight) and len(other.shape) == 2:
        return _dense(b, x, other, None)
    right = b.tensor(other)
    left, column = x.widened(max(2, x.rank)), right.inserted(1) if right.rank == 1 else right
    rank = max(left.rank, column.rank)
    product = Tensor.plain(ops.matmul(left.widened(rank).laid(), column.widened(rank if column.rank > 2 else 2).laid()))
    return product.without(*[-2] * (x.rank == 1), *[-1] * (right.rank == 1))


@op("addmm", raw=("x", "mat2"))
def addmm(b: Builder, x: Any, mat1: Tensor, mat2: Any, beta: float, alpha: float) -> Tensor:
    if isinstance(mat2, Weight) and beta == alpha == 1:
        return _dense(b, mat1, mat2, x)
    return b.combine(lambda offset, product: offset * beta + product * alpha, b.tensor(x), matmul(b, mat1, mat2))


@op("bilinear")
def bilinear(b: Builder, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    pairs = b.combine(ops.multiply, input1.inserted(input1.rank), input2.inserted(input2.rank - 1))
    terms = b.combine(ops.multiply, pairs.inserted(pairs.rank - 2), weight)
    y = Tensor.plain(ops.sum(terms.laid(), (-2, -1)))
    return y if bias is None else b.combine(ops.add, y, bias)


@op("embedding", raw=("weight",))
def embedding(b: Builder, weight: Any, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool) -> Tensor:
    if scale_grad_by_freq:
        raise Unsupported("scale_grad_by_freq")
    if owned(weight):
        sizes = {"input_dim": weight.shape[0], "output_dim": weight.shape[1]}
        rows = Tensor.plain(b.apply(layers.Embedding, indices.laid(), {"embeddings": weight}, **sizes))
    else:
        rows = taken(b, b.tensor(weight), 0, indices)
    if padding_idx < 0:
        return rows
    padding = ops.expand_dims(ops.equal(indices.laid(), padding_idx), -1)
    return Tensor.plain(ops.where(padding, ops.stop_gradient(rows.laid()), rows.laid()))  # that row never trains
