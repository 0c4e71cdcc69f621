"""Normalisation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.linear import owned
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.tensor import Tensor, Weight

_WEIGHTS = ("weight", "bias", "mean", "variance")


def _normalised(
    b: Builder, kind: type, x: Tensor, weight: Any, bias: Any, more: dict[str, Any], **config: Any
) -> Tensor:
    """Through a layer that takes the normalised axes last."""
    own = {"gamma": weight, "beta": bias} if owned(weight, bias) else {"gamma": None, "beta": None}
    present = {"scale": own["gamma"] is not None, "center": own["beta"] is not None}
    y = b.apply(kind, x.keras, own | more, **present, **config)
    return x.holding(y if owned(weight, bias) else _scaled(b, y, weight, bias))


def _scaled(b: Builder, y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else ops.multiply(y, b.tensor(weight).laid())
    return y if bias is None else ops.add(y, b.tensor(bias).laid())


@op("batch_norm", raw=_WEIGHTS)
def batch_norm(
    b: Builder, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Tensor:
    x = x.ending(1)
    if mean is None:  # it keeps no statistics, and always uses the batch's
        others = [axis for axis in range(x.rank) if axis != 1]
        centred = b.combine(ops.subtract, x, reduced(ops.mean, x, others))
        spread = reduced(ops.mean, b.combine(ops.square, centred), others)
        y = b.combine(lambda centred, spread: centred * ops.rsqrt(spread + eps), centred, spread).ending(1)
        return y.holding(_scaled(b, y.keras, weight, bias))
    statistics = {
        attribute: Weight(b.node.args[key].node, np.arange(value.size), lambda value=value: b.tensor(value))  # type: ignore[misc]
        for attribute, key, value in (("moving_mean", "mean", mean), ("moving_variance", "variance", variance))
    }
    # Keras's momentum is the share that is kept. torch's plain average, which arrives as 0, has no Keras form.
    return _normalised(b, b.shared.batch_norm, x, weight, bias, statistics, momentum=1 - (momentum or 0.1), epsilon=eps)


@op("layer_norm", raw=_WEIGHTS)
def layer_norm(b: Builder, x: Tensor, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    axes = list(range(-len(normalized_shape), 0))
    x = x.ending(*axes)
    return _normalised(b, layers.LayerNormalization, x, weight, bias, {}, axis=axes, epsilon=eps)


@op("group_norm", raw=_WEIGHTS)
def group_norm(b: Builder, x: Tensor, num_groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    x = x.in_order([0, *range(2, x.rank), 1])
    return _normalised(b, layers.GroupNormalization, x, weight, bias, {}, groups=num_groups, epsilon=eps)


@op("rms_norm")
def rms_norm(
    b: Builder, x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> Tensor:
    floor = float(np.finfo(np.float32).eps) if eps is None else eps
    power = reduced(ops.mean, b.combine(ops.square, x), range(-len(normalized_shape), 0))
    y = b.combine(lambda x, power: x * ops.rsqrt(power + floor), x, power)
    return y if weight is None else b.combine(ops.multiply, y, weight)
