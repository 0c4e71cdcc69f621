"""The Keras forms of running sums, products and extremes. TFLite has only the sum built in."""

from collections.abc import Callable
from typing import Any

from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.functions import log_add_exp
from models_tf.convert.ops.indexing import take
from models_tf.convert.tensor import Tensor

_LONGEST = 2**31 - 1


@op("cumsum")
def cumsum(b: Builder, x: Tensor, dim: int) -> Tensor:
    return x.cast(b.out.dtype).along(dim, ops.cumsum)


def _scanned(b: Builder, join: Callable[[Any, Any], Any], x: Tensor, dim: int) -> Tensor:
    """Return the running result of `join`, by joining each element with the one 1, 2, 4 and so on before it."""
    places = b.arange(b.length(x, dim)).keras
    for doubling in range(((x.shape[dim] or _LONGEST) - 1).bit_length()):
        earlier = take(b, x, dim, Tensor.plain(ops.maximum(places - 2**doubling, 0)))
        has_earlier = Tensor(ops.greater_equal(places, 2**doubling), (dim % x.rank,), x.rank)
        x = where(b, has_earlier, b.combine(join, earlier, x), x, kind=x.kind)
    return x


@op("cumprod")
def cumprod(b: Builder, x: Tensor, dim: int) -> Tensor:
    return _scanned(b, ops.multiply, x.cast(b.out.dtype), dim)


@op("logcumsumexp")
def log_cumsum_exp(b: Builder, x: Tensor, dim: int) -> Tensor:
    return _scanned(b, log_add_exp, x, dim)


@op("cummax", "cummin")
def running_extreme(b: Builder, x: Tensor, dim: int) -> list[Tensor]:
    values = _scanned(b, ops.maximum if b.node.op == "cummax" else ops.minimum, x, dim)
    if not b.is_read(1):
        return [values]
    places = b.arange(b.length(x, dim), dim % x.rank, x.rank)
    records = where(b, b.combine(ops.equal, x, values), places, 0, kind="int32")
    return [values, _scanned(b, ops.maximum, records, dim)]
