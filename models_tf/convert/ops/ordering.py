"""The Keras forms of sorting, and of finding a value's place in an order."""

from typing import Any

from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.indexing import gather, select, take
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.tensor import Tensor


@op("topk")
def topk(b: Builder, x: Tensor, k: Any, dim: int, largest: bool, sorted: bool = True) -> list[Tensor]:
    if not isinstance(k, int):
        return [take(b, each, dim, b.arange(k.to_keras())) for each in sort(b, x, dim, largest)]
    x = x.with_last(dim)
    values, places = ops.top_k(x.keras if largest else -x.keras, k)
    return [x.with_values(values if largest else -values), x.with_values(places)]


@op("sort")
def sort(b: Builder, x: Tensor, dim: int, descending: bool, stable: bool | None = None) -> list[Tensor]:
    if (length := x.shape[dim]) is not None:
        return topk(b, x, length, dim, descending)
    last = x.with_last(dim)
    places = last.with_values(ops.argsort(-last.keras if descending else last.keras, -1))
    return [gather(b, x, dim, places), places]


@op("kthvalue")
def kth_value(b: Builder, x: Tensor, k: Any, dim: int, keepdim: bool) -> list[Tensor]:
    place = k - 1 if isinstance(k, int) else k.with_values(k.keras - 1)
    results = [select(b, each, dim, place) for each in sort(b, x, dim, descending=False)]
    return [each.unsqueezed(dim % x.rank) for each in results] if keepdim else results


@op("median")
def median(b: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False) -> list[Tensor]:
    """Return the median and its place. Of an even number of values, that is the lower of the two in the middle."""
    if dim is None:
        x = x.flattened()
        dim = 0
    middle = (b.length(x, dim) + 1) // 2
    return kth_value(b, x, middle if isinstance(middle, int) else Tensor.plain(middle), dim, keepdim)


@op("bucketize")
def bucketize(b: Builder, x: Any, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    x = b.tensor(x)
    passed = b.combine(ops.greater_equal if right else ops.greater, x.unsqueezed(x.rank), boundaries)
    return reduced(ops.sum, passed.cast("int32"), -1, keepdim=False)


@op("searchsorted")
def search_sorted(
    b: Builder, sorted_sequence: Tensor, x: Any, out_int32: bool, right: bool, side: str | None, sorter: Any
) -> Tensor:
    """Count the smaller entries, which needs no order, and so no `sorter`."""
    rows = sorted_sequence if sorted_sequence.rank == 1 else sorted_sequence.unsqueezed(sorted_sequence.rank - 1)
    return bucketize(b, x, rows, out_int32, right or side == "right")
