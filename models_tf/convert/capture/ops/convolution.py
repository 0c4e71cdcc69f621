"""The translations of convolutions and poolings. The graph has their channels first, as torch does."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from harness.graph.per_axis import per_axis
from harness.graph.same_padding import same_padding
from models_tf.convert.capture import aten
from models_tf.convert.capture.emitter import Emitter, Operand, Value
from models_tf.convert.capture.op_table import translates
from models_tf.convert.capture.ops.products import with_optional_bias
from models_tf.convert.capture.ops.shapes import fixed
from models_tf.convert.capture.sizes import Length
from models_tf.convert.capture.static_values import as_array
from models_tf.convert.tensor import Unsupported


def _is_last(data_format: str | None) -> bool:
    return (data_format or keras.config.image_data_format()) == "channels_last"


def channels_first(e: Emitter, x: Operand, data_format: str | None) -> Operand:
    return aten.move_axis(e, x, -1, 1) if _is_last(data_format) else x


def in_format(e: Emitter, x: Operand, data_format: str | None) -> Operand:
    return aten.move_axis(e, x, 1, -1) if _is_last(data_format) else x


def _window_counts(lengths: Sequence[Length], reaches: Sequence[Any], strides: list[int], padding: str) -> list[Length]:
    return [
        (length - (1 if padding == "same" else reach)) // stride + 1
        for length, reach, stride in zip(lengths, reaches, strides, strict=True)
    ]


def _bias_shape(filters: Length, axes: int, data_format: str | None) -> list[Length]:
    return [filters] if _is_last(data_format) else [filters, *[1] * axes]


def _torch_kernel(e: Emitter, kernel: Operand) -> Operand:
    return aten.permute(e, kernel, [kernel.ndim - 1, kernel.ndim - 2, *range(kernel.ndim - 2)])


@translates("conv")
def conv(
    e: Emitter, inputs: Operand, kernel: Operand, strides: Any, padding: str, data_format: Any, dilation_rate: Any
) -> Value:
    axes, padding = kernel.ndim - 2, padding.lower()
    x, weight = channels_first(e, inputs, data_format), _torch_kernel(e, kernel)
    strides, gaps = per_axis(strides, axes), per_axis(dilation_rate, axes)
    reaches = [(taps - 1) * gap + 1 for taps, gap in zip(kernel.shape, gaps, strict=False)]
    shape = (x.shape[0], weight.shape[0], *_window_counts(x.shape[2:], reaches, strides, padding))
    settings = {"stride": strides, "padding": padding, "dilation": gaps, "groups": x.shape[1] // weight.shape[1]}

    def convolve(bias: Operand | None) -> Operand:
        y = e.emit(f"conv{axes}d", shape, "float32", x=x, weight=weight, bias=bias, **settings)
        return in_format(e, y, data_format)

    return with_optional_bias(e, convolve, _bias_shape(weight.shape[0], axes, data_format))


@translates("depthwise_conv")
def depthwise_conv(e: Emitter, inputs: Operand, kernel: Operand, **settings: Any) -> Value:
    *taps, channels, multiplier = kernel.shape
    return conv(e, inputs, aten.reshape(e, kernel, [*taps, 1, channels * multiplier]), **settings)


@translates("separable_conv")
def separable_conv(
    e: Emitter, inputs: Operand, depthwise_kernel: Operand, pointwise_kernel: Operand, **settings: Any
) -> Value:
    x = depthwise_conv(e, inputs, depthwise_kernel, **settings)
    return conv(e, x, pointwise_kernel, 1, "valid", settings["data_format"], 1)


@translates("conv_transpose")
def conv_transpose(
    e: Emitter,
    inputs: Operand,
    kernel: Operand,
    strides: Any,
    padding: str,
    output_padding: Any,
    data_format: Any,
    dilation_rate: Any,
) -> Value:
    axes = kernel.ndim - 2
    strides, gaps = per_axis(strides, axes), per_axis(dilation_rate, axes)
    extras = [None] * axes if output_padding is None else per_axis(output_padding, axes)
    surpluses = []
    for taps, gap, stride, extra in zip(kernel.shape, gaps, strides, extras, strict=False):
        reach: Any = (taps - 1) * gap + 1
        if padding.lower() == "same":
            surpluses.append(reach - stride if extra is None else reach - reach % 2 - extra)
        else:
            surpluses.append(min(0, reach - stride) if extra is None else -extra)
    return _transposed(e, inputs, kernel, strides, gaps, surpluses, data_format)


def _transposed(
    e: Emitter, inputs: Operand, kernel: Operand, strides: list[int], gaps: list[int], surpluses: Any, data_format: Any
) -> Value:
    """Return a transposed convolution whose axes are shorter than its whole result's by `surpluses`."""
    x, weight = channels_first(e, inputs, data_format), _torch_kernel(e, kernel)
    befores = [max(surplus, 0) // 2 for surplus in surpluses]
    extras = [max(2 * before - surplus, 0) for before, surplus in zip(befores, surpluses, strict=True)]
    lengths = [
        (length - 1) * strides[at] + (kernel.shape[at] - 1) * gaps[at] + (1 - 2 * befores[at] + extras[at])
        for at, length in enumerate(x.shape[2:])
    ]
    settings = {"stride": strides, "padding": befores, "output_padding": extras, "groups": 1, "dilation": gaps}

    def convolve(bias: Operand | None) -> Operand:
        shape = (x.shape[0], weight.shape[1], *lengths)
        y: Operand = e.emit(f"conv_transpose{len(gaps)}d", shape, "float32", x=x, weight=weight, bias=bias, **settings)
        for axis, surplus in enumerate(surpluses, 2):
            if surplus > 0 and surplus % 2:  # torch crops both ends alike
                y = aten.narrow(e, y, axis, 0, -1)
        return in_format(e, y, data_format)

    return with_optional_bias(e, convolve, _bias_shape(weight.shape[1], len(gaps), data_format))


def _pool(op: str, e: Emitter, inputs: Operand, pool_size: Any, strides: Any, padding: str, data_format: Any) -> Any:
    axes, padding = inputs.ndim - 2, padding.lower()
    x = channels_first(e, inputs, data_format)
    sizes, strides = per_axis(pool_size, axes), per_axis(pool_size if strides is None else strides, axes)
    shape = (*x.shape[:2], *_window_counts(x.shape[2:], sizes, strides, padding))
    settings = {"kernel_size": sizes, "stride": strides, "padding": "same" if padding == "same" else 0}
    own = {"dilation": 1} if op == "max_pool" else {"count_include_pad": False}
    return in_format(e, e.emit(f"{op}{axes}d", shape, "float32", x=x, ceil_mode=False, **settings, **own), data_format)


def _adaptive_pool(op: str, e: Emitter, inputs: Operand, output_size: Any, data_format: Any) -> Operand:
    axes = inputs.ndim - 2
    x, sizes = channels_first(e, inputs, data_format), per_axis(output_size, axes)
    y = e.emit(f"adaptive_{op}_pool{axes}d", (*x.shape[:2], *sizes), "float32", x=x, output_size=sizes)
    return in_format(e, y, data_format)


translates("max_pool")(lambda e, **arguments: _pool("max_pool", e, **arguments))
translates("average_pool")(lambda e, **arguments: _pool("avg_pool", e, **arguments))
translates("adaptive_max_pool")(lambda e, **arguments: _adaptive_pool("max", e, **arguments))
translates("adaptive_average_pool")(lambda e, **arguments: _adaptive_pool("avg", e, **arguments))


def _format_of(op: tf.Operation) -> str:
    return "channels_last" if op.get_attr("data_format").endswith(b"C") else "channels_first"


def _spatial(op: tf.Operation, attribute: str) -> list[int]:
    """Return an attribute that has an entry for every axis, without those for the batch and the channels."""
    values = op.get_attr(attribute)
    spatial = values[1:-1] if _format_of(op) == "channels_last" else values[2:]
    if sum(values) - sum(spatial) != 2:
        raise Unsupported(f"{attribute} along the batch or the channels")
    return list(spatial)


def _explicitly_padded(e: Emitter, op: tf.Operation, x: Operand) -> tuple[Operand, str]:
    if op.get_attr("padding") != b"EXPLICIT":
        return x, op.get_attr("padding").decode()
    amounts = op.get_attr("explicit_paddings")
    return aten.pad(e, x, list(zip(amounts[::2], amounts[1::2], strict=True))), "valid"


@translates("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def raw_conv(e: Emitter, op: tf.Operation, x: Operand, kernel: Operand) -> Value:
    x, padding = _explicitly_padded(e, op, x)
    settings = {"strides": _spatial(op, "strides"), "dilation_rate": _spatial(op, "dilations"), "padding": padding}
    convolve: Any = depthwise_conv if op.type == "DepthwiseConv2dNative" else conv
    result: Value = convolve(e, x, kernel, data_format=_format_of(op), **settings)
    return result


@translates("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def raw_conv_transpose(e: Emitter, op: tf.Operation, shape: Operand, kernel: Operand, x: Operand) -> Value:
    strides, gaps = _spatial(op, "strides"), _spatial(op, "dilations")
    first = 1 if _format_of(op) == "channels_last" else 2
    wanted = e.lengths(shape)[first:]
    surpluses = [
        (x.shape[first + at] - 1) * stride + (kernel.shape[at] - 1) * gaps[at] + 1 - wanted[at]
        for at, stride in enumerate(strides)
    ]
    if op.get_attr("padding") == b"EXPLICIT" or not all(isinstance(surplus, int) for surplus in surpluses):
        raise Unsupported("explicit padding, or an output size that does not follow from the input's")
    return _transposed(e, x, kernel, strides, gaps, surpluses, _format_of(op))


@translates("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def raw_pool(e: Emitter, op: tf.Operation, x: Operand) -> Any:
    if op.get_attr("padding") == b"EXPLICIT":
        raise Unsupported("explicit padding")
    name, padding = "max_pool" if "Max" in op.type else "avg_pool", op.get_attr("padding").decode()
    return _pool(name, e, x, _spatial(op, "ksize"), _spatial(op, "strides"), padding, _format_of(op))


@translates("ExtractImagePatches")
def patches(e: Emitter, op: tf.Operation, x: Operand) -> Operand:
    sizes, strides, gaps = (op.get_attr(name)[1:3] for name in ("ksizes", "strides", "rates"))
    reaches = [(size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True)]
    if op.get_attr("padding") == b"SAME":
        lengths = fixed(as_array(x.shape[1:3]), "an image size")
        x = aten.pad(e, x, [(0, 0), *map(same_padding, lengths, reaches, strides), (0, 0)])
    for at, count in enumerate(_window_counts(x.shape[1:3], reaches, strides, "valid")):
        shape = [*x.shape, reaches[at]]
        shape[1 + at] = count
        x = e.emit("unfold", shape, aten.dtype_of(x), x=x, dimension=1 + at, size=reaches[at], step=strides[at])
        x = aten.narrow(e, x, -1, 0, None, gaps[at])
    return aten.reshape(e, aten.move_axis(e, x, 3, -1), [*x.shape[:3], x.shape[3] * sizes[0] * sizes[1]])
