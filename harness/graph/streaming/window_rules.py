"""The streaming forms of the ops that pad, cut or regroup frames, or slide a window over them."""

from fractions import Fraction
from typing import Any

from harness.graph.ir import Ref, Spec
from harness.graph.passes.fold_constants import RESHAPES
from harness.graph.per_axis import per_axis
from harness.graph.same_padding import same_padding
from harness.graph.streaming.axes import reshaped_axis
from harness.graph.streaming.builder import StreamBuilder, resized
from harness.graph.streaming.rules import is_along, rank_of, rule, timed_in, with_frames
from harness.graph.streaming.timeline import (
    LATER_FRAMES,
    ChunkTooShort,
    NotCausal,
    Result,
    Summary,
    Timed,
)


@rule(*RESHAPES, "ravel")
def reshape(b: StreamBuilder, x: Timed, **_: Any) -> list[Result]:
    axis = reshaped_axis(b.node, resized(b.specs[x.ref].shape, x.axis, x.length), x.axis)
    rate = Fraction(int(b.node.outputs[0].shape[axis]), x.length)
    if rate != 1:
        x = b.unpadded(x)
        if (x.count * rate).denominator > 1:
            raise ChunkTooShort((x.count * rate).denominator)
        x = b.delayed(x, -x.delay % rate.denominator)
        x = x.changed(count=int(x.count * rate), delay=int(x.delay * rate))
    return with_frames(b, x, [axis], x=x.ref)


def _padded(b: StreamBuilder, x: Timed, before: int, after: int, filling: float | Ref) -> Timed:
    """Frames that are added at the end need no node: the stream never gets to them."""
    if before and x.padding and x.filling != filling:
        x = b.unpadded(x)
    if before:
        x = x.changed(padding=x.padding + before, filling=filling)
    return x.changed(length=x.length + before + after)


@rule("pad", "constant_pad_nd")
def pad(b: StreamBuilder, x: Timed, pad: list[int], mode: str = "constant", value: Any = None) -> list[Result] | None:
    at = 2 * (rank_of(b, x) - 1 - x.axis)
    before, after = pad[at : at + 2] or (0, 0)
    if not (before or after):
        return None
    if min(before, after) < 0:
        raise NotCausal(b.node, "crops by padding. Slice instead")
    if mode not in ("constant", "replicate") and before:
        raise NotCausal(b.node, f"{LATER_FRAMES}, since it pads in the mode {mode}")
    if any(others := [*pad[:at], 0, 0, *pad[at + 2 :]]):
        x = b.unpadded(x)
        x = x.changed(ref=b.same_op([(x.axis, x.count)], x=x.ref, pad=others).ref)
    return [_padded(b, x, before, after, b.first_frame(x) if mode == "replicate" and before else value or 0.0)]


@rule("cat")
def cat(b: StreamBuilder, tensors: list[Any], dim: int) -> list[Result] | None:
    x, *more = timed_in(tensors)
    if not is_along(b, x, dim):
        return None
    if more:
        raise NotCausal(b.node, "joins sequences along time")
    at = tensors.index(x)
    for earlier in reversed(tensors[:at]):
        x = _with_first_frames(b, x, earlier)
    for later in tensors[at + 1 :]:
        x = _with_last_frames(b, x, later) if isinstance(later, Summary) else x
    return [x.changed(length=b.node.outputs[0].shape[x.axis])]


def _with_first_frames(b: StreamBuilder, x: Timed, first: Ref | Summary) -> Timed:
    """Put padding in front, or the result of a loop's first step, which often stands outside the loop."""
    if isinstance(first, Summary):
        raise NotCausal(first.origin, LATER_FRAMES)
    value, frames = b.value_of(first), int(b.specs[first].shape[x.axis])
    if value is not None and (value == value.flat[0]).all():
        return _padded(b, x, frames, 0, value.flat[0].item())
    if frames > 1:
        raise NotCausal(b.node, "puts frames of its own before the input's")
    return _padded(b, x, 1, 0, first)


def _with_last_frames(b: StreamBuilder, x: Timed, last: Summary) -> Timed:
    """A loop's last step stands outside the loop if some of it is not needed. Each call then ends with that step."""
    x, frames = b.unpadded(x), int(b.specs[last.ref].shape[x.axis])
    if x.delay < frames:
        raise NotCausal(b.node, "gives more frames than it takes")
    shape = resized(b.specs[x.ref].shape, x.axis, x.count + frames)
    joined = b.emit("cat", shape, b.specs[x.ref].dtype, tensors=[x.ref, last.ref], dim=x.axis)
    return x.changed(ref=b.sliced(joined, x.axis, frames, x.count + frames), delay=x.delay - frames)


@rule("conv1d", "conv2d", "conv3d")
def convolution(b: StreamBuilder, x: Any, weight: Any, stride: Any, dilation: Any, **args: Any) -> list[Result] | None:
    if isinstance(weight, Timed) or isinstance(args["bias"], Timed):
        raise NotCausal(b.node, "computes its weights from the frames")
    return _sliding(b, x, b.specs[weight].shape[2:], stride, dilation, args["padding"])


@rule(*(f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)))
def pool(b: StreamBuilder, x: Timed, kernel_size: Any, stride: Any, **args: Any) -> list[Result] | None:
    sizes = per_axis(kernel_size, int(b.node.op[-2]))
    return _sliding(b, x, sizes, stride or sizes, args.get("dilation", 1), args["padding"])


def _sliding(b: StreamBuilder, x: Timed, sizes: Any, strides: Any, gaps: Any, padding: Any) -> list[Result] | None:
    axes = len(sizes)
    at = x.axis - (rank_of(b, x) - axes)
    if at < 0:
        return None
    span, stride = per_axis(gaps, axes)[at] * (sizes[at] - 1) + 1, per_axis(strides, axes)[at]
    if padding == "same" and any(same_padding(x.length, span, stride)):
        raise NotCausal(b.node, f"{LATER_FRAMES}, since it is padded on both sides")
    if not isinstance(padding, str):
        padding = per_axis(padding, axes)
        if padding[at] and "pool" in b.node.op:
            raise NotCausal(b.node, f"{LATER_FRAMES}, since it is padded on both sides")
        x = _padded(b, x, padding[at], padding[at], 0.0)
        padding = [0 if axis == at else amount for axis, amount in enumerate(padding)]
    x = b.windows(x, span, stride)
    return with_frames(b, x, [x.axis] * len(b.node.outputs), x=x.ref, padding=padding)


@rule("unfold")
def unfold(b: StreamBuilder, x: Timed, dimension: int, size: int, step: int) -> list[Result] | None:
    if not is_along(b, x, dimension):
        return None
    x = b.windows(x, size, step)
    return with_frames(b, x, [x.axis], x=x.ref)


@rule("repeat_interleave")
def repeat_frames(b: StreamBuilder, x: Any, repeats: Any, dim: Any = None, **_: Any) -> list[Result] | None:
    if dim is None or not is_along(b, x, dim) or not isinstance(repeats, int):
        return None
    x = b.unpadded(x)
    return with_frames(b, x.changed(count=x.count * repeats, delay=x.delay * repeats), [x.axis], x=x.ref)


@rule("slice")
def sliced(b: StreamBuilder, x: Timed, dim: int, start: Any, end: Any, step: int) -> list[Result] | None:
    if not is_along(b, x, dim):
        return None
    start, end, _ = slice(start, end).indices(x.length)
    if start > x.length // 2 and step == 1:
        return [Summary(_last_frames(b, x, start, end), b.node)]
    if (start, end) == (0, 1):
        return [b.first_frame(x)]
    if end <= x.length // 2:
        raise NotCausal(b.node, "reads the first frames alone")
    unpadded = min(start, x.padding)
    x = x.changed(padding=x.padding - unpadded)
    if start > unpadded:
        x = x.changed(delay=x.delay + start - unpadded)
    if step > 1:
        x = b.windows(x, 1, step)
        x = x.changed(ref=b.sliced(x.ref, x.axis, 0, (x.count - 1) * step + 1, step))
    return [x.changed(length=b.node.outputs[0].shape[x.axis])]


@rule("select")
def select(b: StreamBuilder, x: Timed, dim: int, index: int) -> list[Result] | None:
    if not is_along(b, x, dim):
        return None
    index %= x.length
    if index == 0:
        return [b.same_op([None], x=b.first_frame(x)).ref]
    if index < x.length // 2:
        raise NotCausal(b.node, f"reads frame {index} alone")
    return [Summary(b.same_op([None], x=_last_frames(b, x, index, index + 1), index=0).ref, b.node)]


def _last_frames(b: StreamBuilder, x: Timed, start: int, end: int) -> Ref:
    """Return frames near the end, counted from the last that the stream has given."""
    x = b.unpadded(x)
    given = x.length - x.surplus(b.calls)
    if end > given:
        raise NotCausal(x.looks_ahead or b.node, LATER_FRAMES)
    earlier = max(0, given - start - x.count)
    first = start - (given - x.count - earlier)
    return b.sliced(b.with_history(x.ref, x.axis, earlier), x.axis, first, first + end - start)


@rule("cumsum")
def cumsum(b: StreamBuilder, x: Timed, dim: int, **_: Any) -> list[Result] | None:
    if not is_along(b, x, dim):
        return None
    x = b.unpadded(x)
    in_chunk = b.same_op([(x.axis, x.count)], x=b.filled_before_start(x, 0))
    state = b.new_state(Spec(resized(in_chunk.outputs[0].shape, x.axis, 1), in_chunk.outputs[0].dtype))
    total = b.like(in_chunk.ref, "add", x=in_chunk.ref, other=state.read(), alpha=1)
    state.write(b.sliced(total, x.axis, x.count - 1, x.count))
    return [x.changed(ref=total)]
