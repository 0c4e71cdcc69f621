"""The Keras forms of activations and dropout."""

import math
from typing import Any

from keras import layers, ops

from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.functions import erf, unary
from models_tf.convert.ops.nans import nan_mask, with_nans
from models_tf.convert.ops.reductions import reduced
from models_tf.convert.tensor import Tensor


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    smooth = ops.log1p(ops.exp(ops.minimum(x * beta, float(threshold)))) / beta
    return ops.where(ops.greater(x * beta, float(threshold)), x, smooth)


def _elu(x: Any, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Any:
    if alpha == scale == input_scale == 1:
        return ops.elu(x)
    return scale * ops.where(ops.greater(x, 0.0), x, alpha * ops.expm1(ops.minimum(x, 0.0) * input_scale))


def _leaky_relu(x: Any, negative_slope: float) -> Any:
    if 0 <= negative_slope <= 1:
        return ops.leaky_relu(x, negative_slope)
    return ops.where(ops.greater(x, 0.0), x, x * negative_slope)


op("relu")(lambda b, x: x.with_values(ops.relu(x.keras) if x.kind == "float32" else ops.maximum(x.keras, 0)))
for _name in ("relu6", "tanh", "sigmoid", "silu", "selu"):
    unary(getattr(ops, _name), _name)
unary(_softplus, "softplus")
unary(_elu, "elu")
unary(lambda x, alpha: _elu(x, alpha, 1.0, 1 / alpha), "celu")
unary(_leaky_relu, "leaky_relu")
unary(lambda x, min_val, max_val: ops.clip(x, float(min_val), float(max_val)), "hardtanh")
unary(lambda x: ops.relu6(x + 3.0) / 6.0, "hardsigmoid")
unary(lambda x: x * ops.relu6(x + 3.0) / 6.0, "hardswish")
unary(lambda x: x * ops.tanh(_softplus(x)), "mish")
unary(lambda x: -_softplus(-x), "log_sigmoid")
unary(lambda x, threshold, value: ops.where(ops.greater(x, float(threshold)), x, float(value)), "threshold")
unary(lambda x, lambd: ops.where(ops.greater(ops.abs(x), lambd), x, 0.0), "hardshrink")
unary(lambda x, lambd: x - ops.clip(x, -lambd, lambd), "softshrink")
unary(lambda x, lower, upper, training, generator: ops.leaky_relu(x, (lower + upper) / 2), "rrelu")


@op("gelu")
def gelu(b: Builder, x: Tensor, approximate: str) -> Tensor:
    """TFLite's converter knows the exact form by its steps, and fails if another op on `x` has one of them too."""
    readers = [node for node in b.state.graph.walk() if b.node.args["x"] in node.refs() and node.op != "add"]
    if approximate == "tanh" or len(readers) == 1:
        return x.with_values(ops.gelu(x.keras, approximate == "tanh"))
    return x.with_values(x.keras * 0.5 * (1 + erf(x.keras * math.sqrt(0.5))))


@op("prelu")
def prelu(b: Builder, x: Tensor, weight: Tensor) -> Tensor:
    if x.rank >= 2 and weight.rank:  # one slope for each channel
        weight = weight.renumbered(lambda _: 1, x.rank)
    return b.combine(lambda x, slope: ops.relu(x) - slope * ops.relu(-x), x, weight)


@op("glu")
def glu(b: Builder, x: Tensor, dim: int) -> Tensor:
    half = b.out.shape[dim]
    return b.combine(
        lambda a, gate: a * ops.sigmoid(gate), x.sliced(dim, slice(half)), x.sliced(dim, slice(half, None))
    )


@op("softmax", "_softmax")
def softmax(b: Builder, x: Tensor, dim: int) -> Tensor:
    x = x.cast("float32")
    result = x.along(dim, ops.softmax)
    if not b.keeps_nan:
        return result
    # torch gives NaN throughout for a row that has NaN or infinity, or only minus infinity.
    gaps = b.combine(ops.subtract, x, reduced(ops.max, x, dim))
    return with_nans(b, result, reduced(ops.max, nan_mask(gaps), dim))


@op("log_softmax", "_log_softmax")
def log_softmax(b: Builder, x: Tensor, dim: int) -> Tensor:
    return x.cast("float32").along(dim, ops.log_softmax)


@op("dropout", "native_dropout")
def dropout(b: Builder, x: Tensor, p: float, train: bool = True, kind: type = layers.Dropout, **config: Any) -> Tensor:
    if not (p and train):
        return x
    # A layer that is turned off still takes its name, so that the later layers keep theirs.
    return x.with_values(b.apply(kind, x.keras, {}, rate=p if b.state.dropout else 0.0, **config))


@op("feature_dropout")
def feature_dropout(b: Builder, x: Tensor, p: float, train: bool = True) -> Tensor:
    return dropout(b, x, p, train, noise_shape=[None if axis < 2 else 1 for axis in x.order])


@op("alpha_dropout")
def alpha_dropout(b: Builder, x: Tensor, p: float, train: bool = True) -> Tensor:
    return dropout(b, x, p, train, layers.AlphaDropout)
