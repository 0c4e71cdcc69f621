"""The Keras forms of convolutions over 1 to 3 axes. Padding is explicit wherever Keras's `same` would differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from harness.graph.per_axis import per_axis
from harness.graph.same_padding import same_padding
from harness.model.layouts import convolution_kernel
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.linear import layer_can_hold
from models_tf.convert.ops.padding import cropped, padded
from models_tf.convert.tensor import Tensor, Unsupported

_WEIGHTS = ("weight", "bias")


def channels_last(x: Tensor, axes: int) -> Tensor:
    """Return `x` held as (batch, axes..., channels), with a batch axis added if it had none."""
    return x.widened(axes + 2).in_order([0, *range(2, axes + 2), 1])


def without_added_batch(b: Builder, y: Tensor) -> Tensor:
    """Return a result without the batch axis, if `channels_last` added that."""
    return y.squeezed(0) if y.rank > len(b.out.shape) else y


def _kernel_tensor(b: Builder, weight: Any) -> Any:
    """Return a computed or tied weight as a Keras tensor in the layout of a kernel."""
    # An array whose size along each axis is that axis's number shows where the layout puts it.
    order = convolution_kernel(np.empty(range(len(weight.shape)))).shape
    return b.tensor(weight).to_keras(order)


@op("conv1d", "conv2d", "conv3d", raw=_WEIGHTS)
def convolution(
    b: Builder, x: Tensor, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    if None in weight.shape:
        raise Unsupported("a kernel whose shape depends on a free axis")
    filters, inputs, *taps = weight.shape
    axes = len(taps)
    x = channels_last(x, axes)
    strides, dilations = per_axis(stride, axes), per_axis(dilation, axes)
    same = [same_padding(1, gap * (size - 1) + 1, 1) for size, gap in zip(taps, dilations, strict=True)]
    if padding == "same":
        sides = same
    else:
        sides = [(each, each) for each in per_axis(0 if padding == "valid" else padding, axes)]
    is_depthwise = inputs == 1 and groups > 1 and axes < 3 and len(set(strides)) == 1
    # TensorFlow cannot stride a dilated convolution, so every position is computed and some are kept.
    strides_afterwards = max(strides) > 1 and max(dilations) > 1
    config: dict[str, Any] = {
        "strides": [1] * axes if strides_afterwards else strides,
        "dilation_rate": dilations,
        "padding": "same",
    }
    if padding != "same" and (sides != same or max(strides) > 1):
        x = padded(x, dict(enumerate(sides, 2)))
        config["padding"] = "valid"
    if layer_can_hold(weight, bias):
        if is_depthwise:
            kind = getattr(layers, f"DepthwiseConv{axes}D")
            config["depth_multiplier"] = filters // groups
        else:
            kind = getattr(layers, f"Conv{axes}D")
            config |= {"filters": filters, "groups": groups}
        weights = {"kernel": weight.arranged(convolution_kernel), "bias": bias}
        y = x.with_values(b.apply(kind, x.keras, weights, kernel_size=taps, use_bias=bias is not None, **config))
    else:
        y = x.with_values(_convolve(x.keras, _kernel_tensor(b, weight), groups, is_depthwise, **config))
        y = _with_bias(b, y, bias)
    if strides_afterwards:
        for axis, step in enumerate(strides, 2):
            y = y.sliced(axis, slice(None, None, step))
    return without_added_batch(b, y)


def _convolve(x: Any, kernel: Any, groups: int, is_depthwise: bool, **config: Any) -> Any:
    """Convolve with a kernel that is a tensor, and so cannot be a layer's variable."""
    if is_depthwise:  # a saved model has lists for tuples, and Keras's op fails on those
        config["strides"] = config["strides"][0]
    if len(kernel.shape) == 3:
        config["dilation_rate"] = config["dilation_rate"][0]
    if len(kernel.shape) == 5:  # TensorFlow would dilate in 3-D with an op that TFLite lacks
        kernel = _dilated(kernel, config.pop("dilation_rate"))
    if is_depthwise:
        *taps, _, filters = kernel.shape
        return ops.depthwise_conv(x, ops.reshape(kernel, [*taps, groups, filters // groups]), **config)
    if groups == 1:
        return ops.conv(x, kernel, **config)
    pieces = zip(ops.split(x, groups, -1), ops.split(kernel, groups, -1), strict=True)
    return ops.concatenate([ops.conv(*pair, **config) for pair in pieces], -1)


def _dilated(kernel: Any, gaps: Sequence[int]) -> Any:
    """Return the kernel with zeros between its taps."""
    for axis, gap in enumerate(gaps):
        if gap > 1:
            taps = kernel.shape[axis]
            places = np.full(gap * (taps - 1) + 1, taps, np.int32)
            places[::gap] = range(taps)
            with_zeros = ops.pad(kernel, [[0, int(other == axis)] for other in range(len(kernel.shape))])
            kernel = ops.take(with_zeros, places, axis)
    return kernel


def _with_bias(b: Builder, y: Tensor, bias: Any) -> Tensor:
    return y if bias is None else y.with_values(ops.add(y.keras, b.tensor(bias).to_keras()))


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
    """Compute the whole result, and crop it. Groups and dilation are rewritten when the model is captured."""
    _, filters, *taps = weight.shape
    axes = len(taps)
    x = channels_last(x, axes)
    if groups > 1 or max(per_axis(dilation, axes)) > 1:
        raise Unsupported("groups or dilation")
    strides, befores, extras = (per_axis(each, axes) for each in (stride, padding, output_padding))
    afters = [max(0, strides[at] - taps[at]) + befores[at] - extras[at] for at in range(axes)]
    x = padded(x, {2 + at: (0, int(after < 0)) for at, after in enumerate(afters)})  # what lies past the end is bias
    if layer_can_hold(weight, bias):
        weights = {"kernel": weight.arranged(convolution_kernel), "bias": bias}
        config = {"filters": filters, "kernel_size": taps, "strides": strides, "use_bias": bias is not None}
        y = x.with_values(b.apply(getattr(layers, f"Conv{axes}DTranspose"), x.keras, weights, **config))
    else:
        kernel = _kernel_tensor(b, weight)
        y = _with_bias(b, x.with_values(ops.conv_transpose(x.keras, kernel, strides)), bias)
    for at, (before, after) in enumerate(zip(befores, afters, strict=True)):
        if after < 0:  # the input was padded by one
            after += strides[at]
        y = cropped(y, 2 + at, before, after)
    return without_added_batch(b, y)
