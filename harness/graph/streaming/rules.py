"""The streaming form of each op that reaches along time. Any other op is computed on the chunk's frames alone."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from harness.graph.ir import Graph, Node, Ref, Spec, map_refs
from harness.graph.same_padding import same_padding
from harness.graph.streaming.axes import TRANSPOSES, reshaped_axis, result_axis
from harness.graph.streaming.builder import StreamBuilder, resized
from harness.graph.streaming.timeline import (
    FOR_EARLIER_FRAMES,
    LATER_FRAMES,
    ChunkTooShort,
    NotCausal,
    Result,
    Summary,
    Timed,
)

_WEIGHTS = {"weight", "bias", "mean", "variance", "mat2"}
_RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel")


Rule = Callable[..., Sequence[Result] | None]
"""Takes the builder and the node's arguments, with a `Timed` for each tensor in time. None means `each_frame`."""
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _timed_in(value: Any) -> list[Timed]:
    if isinstance(value, list):
        return [x for item in value for x in _timed_in(item)]
    return [value] if isinstance(value, Timed) else []


def _with_refs(value: Any, refs: dict[Timed, Ref]) -> Any:
    if isinstance(value, list):
        return [_with_refs(item, refs) for item in value]
    return refs[value] if isinstance(value, Timed) else value


def _rank(b: StreamBuilder, x: Timed) -> int:
    return len(b.specs[x.ref].shape)


def _is_along(b: StreamBuilder, x: Any, dim: int) -> bool:
    return isinstance(x, Timed) and dim % _rank(b, x) == x.axis


def _results(b: StreamBuilder, x: Timed, axes: Sequence[int], /, **args: Any) -> list[Result]:
    """Add the current node, whose outputs have the frames of `x` along these axes."""
    node = b.same_op([(axis, x.count) for axis in axes], **args)
    lengths = [int(spec.shape[axis]) for spec, axis in zip(b.node.outputs, axes, strict=True)]
    return [x.changed(ref=Ref(node.name, at), axis=axes[at], length=length) for at, length in enumerate(lengths)]


def each_frame(b: StreamBuilder, /, **args: Any) -> list[Result]:
    if late := [x for x in args.get("tensors", ()) if isinstance(x, Summary)]:
        raise NotCausal(late[0].origin, FOR_EARLIER_FRAMES)
    given = [(key, x) for key, value in args.items() for x in _timed_in(value)]
    keeps_padding = b.node.op in TRANSPOSES and not isinstance(given[0][1].filling, Ref)
    tensors = [x for _, x in given] if keeps_padding else b.aligned([x for _, x in given])
    axes = []
    for at, spec in enumerate(b.node.outputs):
        found = {result_axis(b.node, key, x.axis, _rank(b, x), at) for key, x in given}
        if len(found) > 1:
            raise NotCausal(b.node, "sets each frame against all others")
        axes.append(axis := found.pop())
        if spec.shape[axis : axis + 1] != (tensors[0].length,) or axis < 0:
            raise NotCausal(b.node, "has no streaming form along time")
    from_end = len(b.node.outputs[0].shape) - axes[0]
    if b.node.op not in ("matmul", "mm", "index"):  # their operands do not broadcast
        for key in args.keys() - _WEIGHTS:
            args[key] = map_refs(args[key], lambda ref: _steady(b, ref, from_end, tensors[0]))
    refs = {old: new.ref for (_, old), new in zip(given, tensors, strict=True)}
    return _results(b, tensors[0], axes, **{key: _with_refs(value, refs) for key, value in args.items()})


def _steady(b: StreamBuilder, ref: Ref, from_end: int, x: Timed) -> Ref:
    """Return a chunk of an operand that does not come from the frames. It must be the same for all of them."""
    shape = b.specs[ref].shape
    axis = len(shape) - from_end
    if axis < 0 or shape[axis] != x.length:
        return ref
    value = b.value_of(ref)
    if value is not None and (value == value.take([0], axis)).all():
        return b.constant(value.take(range(x.count), axis))
    maker = next(node for node in b.graph.nodes if node.name == ref.node)
    if maker.op in ("expand", "repeat", "tile"):
        before = b.specs[maker.args["x"]].shape
        if len(before) < from_end or before[-from_end] == 1:
            return b.sliced(ref, axis, 0, x.count)
    raise NotCausal(b.node, "depends on each frame's position")


@rule(*_RESHAPES)
def reshape(b: StreamBuilder, x: Timed, **_: Any) -> list[Result]:
    axis = reshaped_axis(b.node, resized(b.specs[x.ref].shape, x.axis, x.length), x.axis)
    rate = Fraction(int(b.node.outputs[0].shape[axis]), x.length)
    if rate != 1:
        x = b.unpadded(x)
        if (x.count * rate).denominator > 1:
            raise ChunkTooShort((x.count * rate).denominator)
        x = b.delayed(x, -x.delay % rate.denominator)
        x = x.changed(count=int(x.count * rate), delay=int(x.delay * rate))
    return _results(b, x, [axis], x=x.ref)


def _padded(b: StreamBuilder, x: Timed, before: int, after: int, filling: float | Ref) -> Timed:
    """Frames that are added at the end need no node: the stream never gets to them."""
    if before and x.padding and x.filling != filling:
        x = b.unpadded(x)
    if before:
        x = x.changed(padding=x.padding + before, filling=filling)
    return x.changed(length=x.length + before + after)


@rule("pad", "constant_pad_nd")
def pad(b: StreamBuilder, x: Timed, pad: list[int], mode: str = "constant", value: Any = None) -> list[Result] | None:
    at = 2 * (_rank(b, x) - 1 - x.axis)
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
    x, *more = _timed_in(tensors)
    if not _is_along(b, x, dim):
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


def _per_axis(values: Any, axes: int) -> list[Any]:
    listed = list(values) if isinstance(values, list) else [values]
    return listed * axes if len(listed) == 1 else listed


@rule("conv1d", "conv2d", "conv3d")
def convolution(b: StreamBuilder, x: Any, weight: Any, stride: Any, dilation: Any, **args: Any) -> list[Result] | None:
    if isinstance(weight, Timed) or isinstance(args["bias"], Timed):
        raise NotCausal(b.node, "computes its weights from the frames")
    return _sliding(b, x, b.specs[weight].shape[2:], stride, dilation, args["padding"])


@rule(*(f"{kind}_pool{axes}d" for kind in ("max", "avg") for axes in (1, 2, 3)))
def pool(b: StreamBuilder, x: Timed, kernel_size: Any, stride: Any, **args: Any) -> list[Result] | None:
    sizes = _per_axis(kernel_size, int(b.node.op[-2]))
    return _sliding(b, x, sizes, stride or sizes, args.get("dilation", 1), args["padding"])


def _sliding(b: StreamBuilder, x: Timed, sizes: Any, strides: Any, gaps: Any, padding: Any) -> list[Result] | None:
    axes = len(sizes)
    at = x.axis - (_rank(b, x) - axes)
    if at < 0:
        return None
    span, stride = _per_axis(gaps, axes)[at] * (sizes[at] - 1) + 1, _per_axis(strides, axes)[at]
    if padding == "same" and any(same_padding(x.length, span, stride)):
        raise NotCausal(b.node, f"{LATER_FRAMES}, since it is padded on both sides")
    if not isinstance(padding, str):
        padding = _per_axis(padding, axes)
        if padding[at] and "pool" in b.node.op:
            raise NotCausal(b.node, f"{LATER_FRAMES}, since it is padded on both sides")
        x = _padded(b, x, padding[at], padding[at], 0.0)
        padding = [0 if axis == at else amount for axis, amount in enumerate(padding)]
    x = b.windows(x, span, stride)
    return _results(b, x, [x.axis] * len(b.node.outputs), x=x.ref, padding=padding)


@rule("unfold")
def unfold(b: StreamBuilder, x: Timed, dimension: int, size: int, step: int) -> list[Result] | None:
    if not _is_along(b, x, dimension):
        return None
    x = b.windows(x, size, step)
    return _results(b, x, [x.axis], x=x.ref)


@rule("repeat_interleave")
def repeat_frames(b: StreamBuilder, x: Any, repeats: Any, dim: Any = None, **_: Any) -> list[Result] | None:
    if dim is None or not _is_along(b, x, dim) or not isinstance(repeats, int):
        return None
    x = b.unpadded(x)
    return _results(b, x.changed(count=x.count * repeats, delay=x.delay * repeats), [x.axis], x=x.ref)


@rule("slice")
def sliced(b: StreamBuilder, x: Timed, dim: int, start: Any, end: Any, step: int) -> list[Result] | None:
    if not _is_along(b, x, dim):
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
    if not _is_along(b, x, dim):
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
    if not _is_along(b, x, dim):
        return None
    x = b.unpadded(x)
    in_chunk = b.same_op([(x.axis, x.count)], x=b.filled_before_start(x, 0))
    state = b.new_state(Spec(resized(in_chunk.outputs[0].shape, x.axis, 1), in_chunk.outputs[0].dtype))
    total = b.like(in_chunk.ref, "add", x=in_chunk.ref, other=state.read(), alpha=1)
    state.write(b.sliced(total, x.axis, x.count - 1, x.count))
    return [x.changed(ref=total)]


def _last_states(b: StreamBuilder, x: Timed, refs: Sequence[Ref]) -> list[Result]:
    """A last state that has seen frames beyond the input is refused only if the model reads it."""
    read = set(b.whole.refs())
    if x.surplus(b.calls) > 0 and not read.isdisjoint(refs):
        raise NotCausal(x.looks_ahead or b.node, LATER_FRAMES)
    return [Summary(ref, b.node) for ref in refs]


@rule("recurrent")
def recurrent(b: StreamBuilder, x: Any, states: Any, weights: list[Any], cell: str, present: Any) -> list[Result]:
    if not isinstance(x, Timed) or _timed_in([states, weights]):
        raise NotCausal(b.node, "takes the frames otherwise than as its sequence")
    if x.axis == 0:  # it runs along another axis, within each frame
        x, *masks = b.aligned(_timed_in([x, present]))
        given = states and [_steady(b, each, 2, x) for each in states]
        return _results(b, x, [0] * len(b.node.outputs), x=x.ref, states=given, present=masks[0].ref if masks else None)
    if x.axis != 1 or len(weights) > 1:
        raise NotCausal(b.node, "runs backwards in time too" if x.axis == 1 else "takes all frames at once")
    x, *masks = b.aligned(_timed_in([x, present]))
    mask = masks[0].ref if masks else present and _steady(b, present, 1, x)
    if x.delay:
        shape = b.specs[x.ref].shape[:2]
        started = b.emit("expand", shape, "bool", x=b.has_started(x.count, x.delay, 2, 1))
        mask = started if mask is None else b.like(started, "logical_and", x=started, other=mask)
    specs = b.node.outputs[1:]
    held = [b.new_state(spec, first) for spec, first in zip(specs, states or [0] * len(specs), strict=True)]
    counts = [(1, x.count), *[None] * len(specs)]
    node = b.same_op(counts, x=x.ref, states=[state.read() for state in held], present=mask)
    last = [Ref(node.name, at) for at in range(1, len(counts))]
    for state, ref in zip(held, last, strict=True):
        state.write(ref)
    return [x.changed(ref=node.ref), *_last_states(b, x, last)]


@rule("loop")
def loop(b: StreamBuilder, count: Any, sequences: list[Any], initial: list[Any]) -> list[Result]:
    timed = _timed_in(sequences)
    if not timed or _timed_in(initial) or any(each.axis != 0 for each in timed):
        raise NotCausal(b.node, "loops over all frames at once")
    tensors = dict(zip(timed, b.aligned(timed), strict=True))
    x = tensors[timed[0]]
    frames = [
        tensors[each].ref if each in tensors else _steady(b, each, len(b.specs[each].shape), x) for each in sequences
    ]
    held = [b.new_state(spec, first) for spec, first in zip(b.node.outputs, initial, strict=False)]
    counts = [None if at < len(held) else (0, x.count) for at in range(len(b.node.outputs))]
    waits = [b.has_started(x.count, x.delay)] if x.delay and initial else []
    node = b.same_op(counts, count=x.count, sequences=[*waits, *frames], initial=[state.read() for state in held])
    if waits:
        node.body = _waiting_body(node, len(frames), len(held))
    refs = [Ref(node.name, at) for at in range(len(counts))]
    for state, ref in zip(held, refs, strict=False):
        state.write(ref)
    return [*_last_states(b, x, refs[: len(held)]), *(x.changed(ref=ref) for ref in refs[len(held) :])]


def _waiting_body(loop: Node, frames: int, carried: int) -> Graph:
    """Return the step with one more frame first: a truth value, without which it leaves its state as it is."""
    assert loop.body is not None
    started = Node(f"{loop.name}:started", "input", {}, [Spec((), "bool")])
    body = Graph([started, *loop.body.nodes], dict(loop.body.outputs))
    for key, before in zip(list(body.outputs)[:carried], loop.body.inputs[frames:], strict=True):
        spec, args = before.outputs[0], {"condition": started.ref, "x": body.outputs[key], "other": before.ref}
        body.nodes.append(loop.derived(f"{loop.name}:kept{key}", "where", spec.shape, spec.dtype, **args))
        body.outputs[key] = body.nodes[-1].ref
    return body
