"""The Keras forms of padding. A negative amount crops."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.arithmetic import where
from models_tf.convert.ops.indexing import take
from models_tf.convert.tensor import Tensor


@op("pad", "constant_pad_nd")
def pad(b: Builder, x: Tensor, pad: Sequence[Any], mode: str = "constant", value: float | None = None) -> Tensor:
    sides = {x.rank - 1 - at: (pad[2 * at], pad[2 * at + 1]) for at in range(len(pad) // 2)}
    if mode == "circular":  # it alone crops before it pads
        for axis, amounts in sides.items():
            before, after = (min(0, amount) if isinstance(amount, int) else 0 for amount in amounts)
            x = cropped(x, axis, -before, -after)
            sides[axis] = (0 if before else amounts[0], 0 if after else amounts[1])
    plain = {axis: amounts for axis, amounts in sides.items() if _is_plain(amounts, mode)}
    x = padded(x, plain, mode, value or 0)
    for axis in sorted(sides.keys() - plain.keys()):
        x = _gathered(b, x, axis, sides[axis], mode, value or 0)
    return x


def _is_plain(amounts: Sequence[Any], mode: str) -> bool:
    """Return whether Keras's own `pad` can do this."""
    fixed = all(isinstance(amount, int) and amount >= 0 for amount in amounts)
    return fixed and (mode in ("constant", "reflect") or not any(amounts))


def _gathered(b: Builder, x: Tensor, axis: int, amounts: Sequence[Any], mode: str, value: float) -> Tensor:
    """Pad one axis by gathering, which works in any mode and for amounts that depend on a free axis."""
    before, after = (amount.to_keras() if isinstance(amount, Tensor) else amount for amount in amounts)
    length = b.length(x, axis)
    size = b.out.shape[axis]
    wanted = b.arange(b.size(size) if b.knows(size) else length + before + after).keras - before
    if mode == "reflect":
        places = length - 1 - ops.abs(length - 1 - ops.abs(wanted))
    elif mode == "circular":
        places = ops.mod(wanted, length)
    else:
        places = ops.minimum(ops.maximum(wanted, 0), length - 1)
    y = take(b, x, axis, Tensor.plain(places))
    return where(b, Tensor(ops.equal(places, wanted), (axis,), x.rank), y, value) if mode == "constant" else y


def padded(x: Tensor, sides: dict[int, tuple[int, int]], mode: str = "constant", value: float = 0) -> Tensor:
    """Return `x` padded by fixed amounts, which `sides` gives by axis as (before, after)."""
    sides = {axis: amounts for axis, amounts in sides.items() if any(amounts)}
    if not sides:
        return x
    x = x.with_axes(*sides).cast(x.numeric_kind)
    filling = {}
    if value:
        filling["constant_values"] = float(value) if x.kind == "float32" else int(value)
    return x.with_values(ops.pad(x.keras, [list(sides.get(axis, (0, 0))) for axis in x.order], mode, **filling))


def cropped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Return `x` without this many elements at each end of an axis."""
    if not before and not after:
        return x
    return x.sliced(axis, slice(before, -after if after else None))
