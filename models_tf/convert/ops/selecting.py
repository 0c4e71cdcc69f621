"""The Keras forms of ops whose results have a size that depends on the data."""

from typing import Any

from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.indexing import take, true_places
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.ops.shapes import reshaped, stack
from models_tf.convert.tensor import Tensor


@op("item", "_local_scalar_dense")
def item(b: Builder, x: Tensor) -> Tensor:
    return b.narrowed(x.squeezed(*range(x.rank)))


@op("require")
def require(b: Builder, x: Tensor, differs: Tensor, when: str, why: str) -> Tensor:
    b.refuse(differs.keras, when, why)
    return x


@op("nonzero")
def nonzero(b: Builder, x: Tensor) -> Tensor:
    return stack(b, true_places(b, x.with_values(ops.not_equal(x.cast(x.numeric_kind).keras, 0))), 1)


@op("masked_select")
def masked_select(b: Builder, x: Tensor, mask: Tensor) -> Tensor:
    values = where(b, mask, x, x, kind=x.numeric_kind)  # both get the shape that they broadcast to
    chosen = b.combine(lambda mask, values: mask + ops.zeros_like(values), mask, values, kind="float32")
    return take(b, values.flattened(), 0, true_places(b, chosen.flattened().cast("bool"))[0])


@op("masked_scatter")
def masked_scatter(b: Builder, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen = b.expanded(mask.cast("int32"), b.out.shape).flattened()
    places = chosen.with_values(ops.maximum(ops.cumsum(chosen.keras, 0) - 1, 0))
    values = ops.pad(source.cast(source.numeric_kind).flattened().keras, [[0, 1]])  # it may be empty
    return where(b, mask, reshaped(b, take(b, Tensor.plain(values), 0, places), b.out.shape), x)


@op("repeat_interleave")
def repeat_interleave(
    b: Builder, repeats: Any, x: Tensor | None = None, dim: int | None = None, output_size: Any = None
) -> Tensor:
    """Repeat each entry along `dim`. Without `x`, the entries are the places of the counts."""
    if x is None:
        return _repeated_places(b, repeats)
    if dim is None:
        x, dim = x.flattened(), 0
    if isinstance(repeats, Tensor) and any(size != 1 for size in repeats.shape):
        return take(b, x, dim, _repeated_places(b, repeats))
    count = repeats.cast("int32").to_keras([]) if isinstance(repeats, Tensor) else repeats
    places = b.arange(b.length(x, dim) * count)
    return take(b, x, dim, places.with_values(places.keras // count))


def _repeated_places(b: Builder, counts: Tensor) -> Tensor:
    counts = b.narrowed(counts)
    ends = Tensor.plain(ops.cumsum(counts.to_keras(), 0))
    passed = b.combine(ops.greater_equal, b.arange(ops.sum(counts.keras), 0, 2), ends)
    return reduced(ops.sum, passed.cast("int32"), 1, keepdim=False)
