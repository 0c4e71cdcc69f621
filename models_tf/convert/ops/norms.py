"""The Keras forms of batch, layer, group and RMS norms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.linear import layer_can_hold
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.tensor import Tensor, Weight

_WEIGHTS = ("weight", "bias", "mean", "variance")


def _normalised(
    b: Builder, kind: type, x: Tensor, weight: Any, bias: Any, statistics: dict[str, Weight], **config: Any
) -> Tensor:
    """Return `x` through a norm layer, which takes the normalised axes last."""
    if layer_can_hold(weight, bias):
        weights = {"gamma": weight, "beta": bias, **statistics}
        y = b.apply(kind, x.keras, weights, scale=weight is not None, center=bias is not None, **config)
        return x.with_values(y)
    y = b.apply(kind, x.keras, statistics, scale=False, center=False, **config)
    return x.with_values(_scaled(b, y, weight, bias))


def _scaled(b: Builder, y: Any, weight: Any, bias: Any) -> Any:
    if weight is not None:
        y = ops.multiply(y, b.tensor(weight).to_keras())
    if bias is not None:
        y = ops.add(y, b.tensor(bias).to_keras())
    return y


def _statistic(b: Builder, argument: str, value: np.ndarray) -> Weight:
    """Return a running statistic, which the graph stores as a constant, as a weight that the layer can hold."""
    return Weight(b.node.args[argument].node, np.arange(value.size), lambda: b.tensor(value))


@op("batch_norm", raw=_WEIGHTS)
def batch_norm(
    b: Builder,
    x: Tensor,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    momentum: float,
    eps: float,
    frozen: bool = False,
    present: Tensor | None = None,
) -> Tensor:
    """Normalise the channels. One that is `frozen` keeps to its stored statistics in training too.

    `present` is the mask of a Keras source. It acts only in training, which its converted files do not do.
    """
    x = x.with_last(1)
    if mean is None:  # it keeps no statistics, and always uses the batch's
        others = [axis for axis in range(x.rank) if axis != 1]
        centred = b.combine(ops.subtract, x, reduced(ops.mean, x, others))
        spread = reduced(ops.mean, b.combine(ops.square, centred), others)
        y = b.combine(lambda centred, spread: centred * ops.rsqrt(spread + eps), centred, spread).with_last(1)
        return y.with_values(_scaled(b, y.keras, weight, bias))
    if not (isinstance(mean, np.ndarray) and isinstance(variance, np.ndarray)):  # a layer can hold only stored ones
        mean, variance = b.tensor(mean).to_keras(), b.tensor(variance).to_keras()
        return x.with_values(_scaled(b, (x.keras - mean) * ops.rsqrt(variance + eps), weight, bias))
    statistics = {"moving_mean": _statistic(b, "mean", mean), "moving_variance": _statistic(b, "variance", variance)}
    # Keras's momentum is the share that is kept. torch's plain average, which arrives as 0, has no Keras form.
    settings = {"momentum": 1 - (momentum or 0.1), "epsilon": eps, "trainable": not frozen}
    return _normalised(b, b.state.batch_norm, x, weight, bias, statistics, **settings)


@op("layer_norm", raw=_WEIGHTS)
def layer_norm(b: Builder, x: Tensor, normalized_shape: Sequence[int], weight: Any, bias: Any, eps: float) -> Tensor:
    axes = list(range(-len(normalized_shape), 0))
    x = x.with_last(*axes)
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
