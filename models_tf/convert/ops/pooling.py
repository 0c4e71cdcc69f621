"""The Keras forms of max, average and adaptive pooling over 1 to 3 axes, and of resizing."""

import functools
import math
from collections.abc import Callable
from typing import Any

from keras import layers, ops

from harness.graph.per_axis import per_axis
from harness.graph.same_padding import same_padding
from models_tf.convert.node_builder import Builder
from models_tf.convert.op_table import op
from models_tf.convert.ops.convolution import channels_last, without_added_batch
from models_tf.convert.ops.indexing import take, window_places
from models_tf.convert.ops.nans import keeping_nan
from models_tf.convert.ops.padding import padded
from models_tf.convert.ops.reductions import position, reduced
from models_tf.convert.ops.shapes import cat, element_numbers
from models_tf.convert.tensor import Tensor, Unsupported


def _sides(reaches: list[int], strides: list[int], paddings: list[int], ceil_mode: bool) -> dict[int, tuple[int, int]]:
    """Return each axis's padding. With `ceil_mode`, a last window may pass the padding, but starts in the input."""
    return {
        axis: (padding, min(padding + stride - 1, reach - 1) if ceil_mode else padding)
        for axis, (reach, stride, padding) in enumerate(zip(reaches, strides, paddings, strict=True), 2)
    }


def _same_sides(x: Tensor, sizes: list[int], strides: list[int]) -> dict[int, tuple[int, int]]:
    sides = {}
    for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True), 2):
        if x.shape[axis] is None and stride > 1:
            raise Unsupported("the padding `same` with a stride along a free axis, in 3-D")
        sides[axis] = same_padding(x.shape[axis] or 1, size, stride)
    return sides


def _pooled(b: Builder, kind: str, x: Tensor, sizes: list[int], strides: list[int], **config: Any) -> Tensor:
    layer = getattr(layers, f"{kind}Pooling{len(sizes)}D")
    return x.with_values(b.apply(layer, x.keras, {}, pool_size=sizes, strides=strides, **config))


def _taps(x: Tensor, axis: int, reach: int, stride: int, gap: int = 1) -> list[Any]:
    """Return a Keras tensor for each tap of a sliding window, which holds that tap's value in every window."""
    taps = []
    for tap in range(0, reach, gap):
        later_taps = reach - 1 - tap
        taps.append(x.sliced(axis, slice(tap, -later_taps if later_taps else None, stride)).keras)
    return taps


def max_pool(
    axes: int, b: Builder, x: Tensor, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Tensor]:
    sizes, strides, gaps = (per_axis(each, axes) for each in (kernel_size, stride or kernel_size, dilation))
    reaches = [gap * (size - 1) + 1 for size, gap in zip(sizes, gaps, strict=True)]
    given = channels_last(x, axes)
    if padding != "same":
        sides = _sides(reaches, strides, per_axis(padding, axes), ceil_mode)
    elif axes == 3:
        sides = _same_sides(given, sizes, strides)
    else:
        return [_pooled(b, "Max", given, sizes, strides, padding="same")]
    x = padded(given, sides, value=-math.inf)
    if b.is_read(1):
        windows = {
            2 + at: window_places(b, b.length(x, 2 + at), sizes[at], strides[at], gaps[at]) for at in range(axes)
        }
        numbers = padded(element_numbers(b, given, 2), sides)
        return [without_added_batch(b, each) for each in _largest(b, x, numbers, windows)]
    if max(gaps) == 1 and axes < 3:
        return [without_added_batch(b, _pooled(b, "Max", x, sizes, strides))]
    for at, reach in enumerate(reaches):  # TFLite pools neither with dilation nor in 3-D
        x = x.with_values(functools.reduce(ops.maximum, _taps(x, 2 + at, reach, strides[at], gaps[at])))
    return [without_added_batch(b, x)]


def _largest(b: Builder, x: Tensor, numbers: Tensor, windows: dict[int, Tensor]) -> list[Tensor]:
    """Return each window's largest value and its number. Taking the last axis first settles ties as torch does."""
    for axis, places in reversed(windows.items()):
        values, numbers = take(b, x, axis, places), take(b, numbers, axis, places)
        taps = b.arange(b.length(places, 1), axis + 1, values.rank)
        is_best = b.combine(ops.equal, taps, position(ops.argmax, b, values, axis + 1, keepdim=True))
        x = reduced(ops.max, values, axis + 1, keepdim=False)
        numbers = reduced(ops.sum, b.combine(ops.multiply, numbers, is_best), axis + 1, keepdim=False)
    return [x, numbers]


def _averaged(b: Builder, x: Tensor, sizes: list[int], strides: list[int]) -> Tensor:
    if len(sizes) < 3:
        return _pooled(b, "Average", x, sizes, strides)
    for at, size in enumerate(sizes):
        x = x.with_values(functools.reduce(ops.add, _taps(x, 2 + at, size, strides[at])) / size)
    return x


def average_pool(
    axes: int,
    b: Builder,
    x: Tensor,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> list[Tensor]:
    sizes, strides = (per_axis(each, axes) for each in (kernel_size, stride or kernel_size))
    x = channels_last(x, axes)
    if padding != "same":
        sides = _sides(sizes, strides, per_axis(padding, axes), ceil_mode)
    elif axes == 3:
        sides = _same_sides(x, sizes, strides)
    else:
        return [_pooled(b, "Average", x, sizes, strides, padding="same")]
    y = _averaged(b, padded(x, sides), sizes, strides)
    counted = {axis: (before, before) if count_include_pad else (0, 0) for axis, (before, _) in sides.items()}
    if divisor_override:
        y = y.with_values(y.keras * (math.prod(sizes) / divisor_override))
    elif counted != sides:  # divide by the share of each window that torch counts
        ones = x.with_values(ops.ones_like(x.sliced(0, slice(1)).sliced(1, slice(1)).keras))
        rest = {axis: (before - counted[axis][0], after - counted[axis][1]) for axis, (before, after) in sides.items()}
        is_counted = padded(padded(ones, counted, value=1), rest)
        y = y.with_values(y.keras / _averaged(b, is_counted, sizes, strides).keras)
    return [without_added_batch(b, y)]


def adaptive_pool(function: Callable[..., Any], b: Builder, x: Tensor, output_size: Any) -> list[Tensor]:
    wanted = dict(enumerate(output_size, x.rank - len(output_size)))
    if b.is_read(1):
        windows = {axis: _adaptive_windows(b, b.length(x, axis), size)[0] for axis, size in wanted.items()}
        return _largest(b, x, element_numbers(b, x, min(wanted)), windows)
    changed = {axis: size for axis, size in wanted.items() if x.dims[axis] != b.out.shape[axis]}
    if whole := [axis for axis, size in changed.items() if size == 1]:
        x = reduced(function, x, whole)
    for axis in sorted(changed.keys() - whole):
        x = _adapted(function, b, x, axis, changed[axis])
    return [x]


def _adapted(function: Callable[..., Any], b: Builder, x: Tensor, axis: int, size: Any) -> Tensor:
    """Pool one axis down to `size` windows, which may differ in length."""
    length = x.shape[axis]
    if length is not None and isinstance(size, int):
        windows = (slice(at * length // size, ((at + 1) * length + size - 1) // size) for at in range(size))
        return cat(b, [reduced(function, x.sliced(axis, window), axis) for window in windows], axis)
    places, inside = _adaptive_windows(b, b.length(x, axis), size)
    values = take(b, x, axis, places)
    if function is ops.max:
        return reduced(ops.max, values, axis + 1, keepdim=False)
    shares = b.combine(ops.divide, inside, reduced(ops.sum, inside.cast("float32"), 1))
    shares = shares.renumbered(lambda own: axis + own, values.rank)
    return reduced(ops.sum, b.combine(ops.multiply, values, shares), axis + 1, keepdim=False)


def _adaptive_windows(b: Builder, length: Any, size: Any) -> tuple[Tensor, Tensor]:
    """Return a row of places for each window, filled by repeating its last; and which places are not repeats."""
    size = size.to_keras() if isinstance(size, Tensor) else size
    rows = b.arange(size, 0, 2)
    starts = rows.with_values(rows.keras * length // size)
    ends = rows.with_values(((rows.keras + 1) * length + size - 1) // size)
    places = b.combine(ops.add, starts, b.arange(length // size + 2, 1, 2))
    filled = b.combine(lambda place, end: ops.minimum(place, end - 1), places, ends)
    return filled, b.combine(ops.less, places, ends)


@op("resize")
def resize(b: Builder, x: Tensor, size: list[int] | None, factors: list[int] | None, mode: str) -> Tensor:
    """Resize an image to a size or by whole factors, with pixels' centres at half steps. Only Keras graphs have it."""
    x = channels_last(x, 2)
    if factors:
        return x.with_values(b.apply(layers.UpSampling2D, x.keras, {}, size=tuple(factors), interpolation=mode))
    return x.with_values(ops.image.resize(x.keras, size, mode))


for _axes in (1, 2, 3):
    op(f"max_pool{_axes}d", f"max_pool{_axes}d_with_indices")(keeping_nan(functools.partial(max_pool, _axes)))
    op(f"avg_pool{_axes}d")(keeping_nan(functools.partial(average_pool, _axes)))
    op(f"adaptive_avg_pool{_axes}d", f"_adaptive_avg_pool{_axes}d")(functools.partial(adaptive_pool, ops.mean))
    op(f"adaptive_max_pool{_axes}d")(keeping_nan(functools.partial(adaptive_pool, ops.max)))
