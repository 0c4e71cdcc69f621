"""The Keras forms of sizes, and of new tensors with a free axis. Those of fixed shape arrive as constants."""

from typing import Any

from keras import ops

from models_tf.convert.dynamic_range import element_count
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.tensor import Tensor

_SHAPE_ONLY = ("x",)


@op("sym_size")
def size(b: Builder, x: Tensor, dim: int, times: int = 1, over: int = 1, plus: int = 0) -> Tensor:
    length = b.length(x, dim)
    if (times, over, plus) != (1, 1, 0):
        length = length * times // over + plus
    return b.tensor(length) if isinstance(length, int) else Tensor.plain(length)


@op("sym_numel")
def numel(b: Builder, x: Tensor) -> Tensor:
    return Tensor.plain(element_count(x.keras))


@op("full", "full_like", "new_full", "fill", "scalar_tensor", raw=_SHAPE_ONLY)
def full(b: Builder, fill_value: Any = None, value: Any = None, s: Any = None, **_: Any) -> Tensor:
    filling = next(given for given in (fill_value, value, s) if given is not None)
    return b.expanded(b.tensor(filling).cast(b.out.dtype), b.out.shape)


op("zeros", "zeros_like", "new_zeros", "zero", raw=_SHAPE_ONLY)(lambda b, **_: full(b, 0))
op("ones", "ones_like", "new_ones", raw=_SHAPE_ONLY)(lambda b, **_: full(b, 1))


@op("arange")
def arange(b: Builder, end: Any, start: Any = 0, step: Any = 1) -> Tensor:
    if b.knows(b.out.shape[0]):
        count = b.size(b.out.shape[0])
    else:
        steps = b.combine(ops.divide, b.combine(ops.subtract, end, start), step, kind="float32")
        count = b.combine(ops.ceil, steps).to_keras()
    return b.combine(ops.add, b.combine(ops.multiply, b.arange(count), step), start)


def above_diagonal(b: Builder, rows: Any, columns: Any, diagonal: int) -> Tensor:
    """Return a matrix that is true on this diagonal and above it."""
    offsets = b.combine(ops.subtract, b.arange(columns, 1, 2), b.arange(rows, 0, 2))
    return b.combine(ops.greater_equal, offsets, diagonal)


@op("triu")
def triu(b: Builder, x: Tensor, diagonal: int) -> Tensor:
    return where(b, above_diagonal(b, b.length(x, -2), b.length(x, -1), diagonal), x, 0)


@op("tril")
def tril(b: Builder, x: Tensor, diagonal: int) -> Tensor:
    return where(b, above_diagonal(b, b.length(x, -2), b.length(x, -1), diagonal + 1), 0, x)


@op("one_hot")
def one_hot(b: Builder, x: Tensor, num_classes: int) -> Tensor:
    return b.combine(ops.equal, x.unsqueezed(x.rank), b.arange(b.size(b.out.shape[-1])))
