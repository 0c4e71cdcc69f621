"""Convolutions of 1 to 3 axes, channels last. Padding is explicit wherever Keras's `same` would differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from models_tf.convert.node_builder import Builder, op
from models_tf.convert.ops.linear import owned
from models_tf.convert.ops.padding import padded
from models_tf.convert.tensor import Tensor, Unsupported

_WEIGHTS = ("weight", "bias")


def channels_last(x: Tensor, axes: int) -> Tensor:
    """With a batch axis, if it had none."""
    return x.widened(axes + 2).in_order([0, *range(2, axes + 2), 1])


def as_given(b: Builder, y: Tensor) -> Tensor:
    return y.without(0) if y.rank > len(b.out.shape) else y


def per_axis(values: int | Sequence[int], axes: int) -> list[int]:
    return ([values] if isinstance(values, int) else list(values)) * (axes if np.size(values) == 1 else 1)


def _taps_first(kernel: np.ndarray) -> np.ndarray:
    return np.moveaxis(kernel, (1, 0), (-2, -1))


@op("conv1d", "conv2d", "conv3d", raw=_WEIGHTS)
def convolution(
    b: Builder, x: Tensor, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    filters, inputs, *taps = weight.shape
    axes, x = len(taps), channels_last(x, len(taps))
    strides, dilations = per_axis(stride, axes), per_axis(dilation, axes)
    same = [(gap * (size - 1) // 2, -(-gap * (size - 1) // 2)) for size, gap in zip(taps, dilations, strict=True)]
    sides = (
        same if padding == "same" else [(each, each) for each in per_axis(0 if padding == "valid" else padding, axes)]
    )
    depthwise = inputs == 1 and groups > 1 and axes < 3 and len(set(strides)) == 1
    # TensorFlow cannot stride a dilated convolution, so every position is computed and some are kept.
    thinned = max(strides) > 1 and max(dilations) > 1
    config: dict[str, Any] = {
        "strides": [1] * axes if thinned else strides,
        "dilation_rate": dilations,
        "padding": "same",
    }
    if sides != same or max(strides) > 1:
        x, config["padding"] = padded(x, dict(enumerate(sides, 2))), "valid"
    if owned(weight, bias):
        kind = getattr(layers, f"{'Depthwise' * depthwise}Conv{axes}D")
        config |= {"depth_multiplier": filters // groups} if depthwise else {"filters": filters, "groups": groups}
        weights = {"kernel": weight.arranged(_taps_first), "bias": bias}
        y = x.holding(b.apply(kind, x.keras, weights, kernel_size=taps, use_bias=bias is not None, **config))
    else:
        kernel = b.tensor(weight).laid([*range(2, axes + 2), 1, 0])
        if groups > 1 and not depthwise:
            pieces = zip(ops.split(x.keras, groups, -1), ops.split(kernel, groups, -1), strict=True)
            y = x.holding(ops.concatenate([ops.conv(*pair, **config) for pair in pieces], -1))
        elif depthwise:
            y = x.holding(
                ops.depthwise_conv(x.keras, ops.reshape(kernel, [*taps, groups, filters // groups]), **config)
            )
        else:
            y = x.holding(ops.conv(x.keras, kernel, **config))
        y = _with_bias(b, y, bias)
    for axis, step in enumerate(strides if thinned else (), 2):
        y = y.sliced(axis, slice(None, None, step))
    return as_given(b, y)


def _with_bias(b: Builder, y: Tensor, bias: Any) -> Tensor:
    return y if bias is None else y.holding(ops.add(y.keras, b.tensor(bias).laid()))


@op("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", raw=_WEIGHTS)
def transposed(
    b: Builder,
    x: Tensor,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Tensor:
    """The whole result, cropped. Groups and dilation are rewritten when the model is captured."""
    _, filters, *taps = weight.shape
    axes, x = len(taps), channels_last(x, len(taps))
    if groups > 1 or max(per_axis(dilation, axes)) > 1:
        raise Unsupported("groups or dilation")
    strides, befores, extras = (per_axis(each, axes) for each in (stride, padding, output_padding))
    afters = [max(0, strides[at] - taps[at]) + befores[at] - extras[at] for at in range(axes)]
    x = padded(x, {2 + at: (0, int(after < 0)) for at, after in enumerate(afters)})  # what lies past the end is bias
    if owned(weight, bias):
        weights = {"kernel": weight.arranged(_taps_first), "bias": bias}
        config = {"filters": filters, "kernel_size": taps, "strides": strides, "use_bias": bias is not None}
        y = x.holding(b.apply(getattr(layers, f"Conv{axes}DTranspose"), x.keras, weights, **config))
    else:
        kernel = b.tensor(weight).laid([*range(2, axes + 2), 1, 0])
        y = _with_bias(b, x.holding(ops.conv_transpose(x.keras, kernel, strides)), bias)
    for at, (before, after) in enumerate(zip(befores, afters, strict=True)):
        after += strides[at] * (after < 0)
        y = y.sliced(2 + at, slice(before, -after or None)) if before or after else y
    return as_given(b, y)
