"""The Keras forms of dense layers, matrix products and embeddings."""

from typing import Any

from keras import layers, ops

from harness.model.layouts import dense_kernel
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.indexing import take
from models_tf.convert.tensor import Tensor, Weight


def layer_can_hold(*values: Any) -> bool:
    """Return whether a stock layer can hold these as variables. Computed and tied weights go through ops instead."""
    return all(value is None or isinstance(value, Weight) for value in values)


def _dense(b: Builder, x: Tensor, kernel: Weight, bias: Any) -> Tensor:
    """Return `x @ kernel + bias` through a Dense layer. A bias that the layer cannot hold is added after it."""
    rows = x.widened(max(2, x.rank)).with_last(-1)
    holds_bias = isinstance(bias, Weight) and bias.shape == kernel.shape[1:]
    weights = {"kernel": kernel, "bias": bias if holds_bias else None}
    y = rows.with_values(b.apply(layers.Dense, rows.keras, weights, units=kernel.shape[1], use_bias=holds_bias))
    if bias is not None and not holds_bias:
        y = b.combine(ops.add, y, bias)
    return y.squeezed(0) if x.rank == 1 else y


@op("linear", raw=("weight", "bias"))
def linear(b: Builder, x: Tensor, weight: Any, bias: Any) -> Tensor:
    if layer_can_hold(weight) and len(weight.shape) == 2:
        return _dense(b, x, weight.arranged(dense_kernel), bias)
    matrix = b.tensor(weight)
    y = matmul(b, x, matrix.permuted(range(matrix.rank)[::-1]))
    return y if bias is None else b.combine(ops.add, y, bias)


@op("matmul", "mm", "bmm", "mv", "dot", raw=("other", "mat2"))
def matmul(b: Builder, x: Tensor, other: Any = None, **named: Any) -> Tensor:
    if named:  # each of these ops has another name for its second operand
        (other,) = named.values()
    if isinstance(other, Weight) and len(other.shape) == 2:
        return _dense(b, x, other, None)
    left, right = x, b.tensor(other)
    added_axes = []  # those that make a vector a matrix
    if left.rank == 1:
        left = left.widened(2)
        added_axes.append(-2)
    if right.rank == 1:
        right = right.unsqueezed(1)
        added_axes.append(-1)
    rank = max(left.rank, right.rank)
    if right.rank > 2:
        right = right.widened(rank)
    return Tensor.plain(ops.matmul(left.widened(rank).to_keras(), right.to_keras())).squeezed(*added_axes)


@op("addmm", raw=("x", "mat2"))
def addmm(b: Builder, x: Any, mat1: Tensor, mat2: Any, beta: float, alpha: float) -> Tensor:
    if isinstance(mat2, Weight) and beta == alpha == 1:
        return _dense(b, mat1, mat2, x)
    return b.combine(lambda offset, product: offset * beta + product * alpha, b.tensor(x), matmul(b, mat1, mat2))


@op("bilinear")
def bilinear(b: Builder, input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    pairs = b.combine(ops.multiply, input1.unsqueezed(input1.rank), input2.unsqueezed(input2.rank - 1))
    terms = b.combine(ops.multiply, pairs.unsqueezed(pairs.rank - 2), weight)
    y = Tensor.plain(ops.sum(terms.to_keras(), (-2, -1)))
    return y if bias is None else b.combine(ops.add, y, bias)


@op("embedding", raw=("weight",))
def embedding(
    b: Builder, weight: Any, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, wraps: bool = False
) -> Tensor:
    """Look up rows. With `wraps`, a negative index counts from the end, as in Keras."""
    if wraps:
        indices = indices.with_values(ops.where(indices.keras < 0, indices.keras + weight.shape[0], indices.keras))
    if layer_can_hold(weight):
        sizes = {"input_dim": weight.shape[0], "output_dim": weight.shape[1]}
        rows = Tensor.plain(b.apply(layers.Embedding, indices.to_keras(), {"embeddings": weight}, **sizes))
    else:
        rows = take(b, b.tensor(weight), 0, indices)
    if padding_idx < 0:
        return rows
    # The padding's row never trains.
    padding = ops.expand_dims(ops.equal(indices.to_keras(), padding_idx), -1)
    return Tensor.plain(ops.where(padding, ops.stop_gradient(rows.to_keras()), rows.to_keras()))
