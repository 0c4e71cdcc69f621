"""The table of the ops that reach along time, and what happens to any other: it is computed on the chunk alone."""

from collections.abc import Callable, Sequence
from typing import Any

from harness.graph.ir import Ref, map_refs
from harness.graph.streaming.axes import TRANSPOSES, result_axis
from harness.graph.streaming.builder import StreamBuilder
from harness.graph.streaming.timeline import (
    FOR_EARLIER_FRAMES,
    NotCausal,
    Result,
    Summary,
    Timed,
)

_WEIGHTS = {"weight", "bias", "mean", "variance", "mat2"}


Rule = Callable[..., Sequence[Result] | None]
"""Takes the builder and the node's arguments, with a `Timed` for each tensor in time. None means `each_frame`."""
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def timed_in(value: Any) -> list[Timed]:
    if isinstance(value, list):
        return [x for item in value for x in timed_in(item)]
    return [value] if isinstance(value, Timed) else []


def _with_refs(value: Any, refs: dict[Timed, Ref]) -> Any:
    if isinstance(value, list):
        return [_with_refs(item, refs) for item in value]
    return refs[value] if isinstance(value, Timed) else value


def rank_of(b: StreamBuilder, x: Timed) -> int:
    return len(b.specs[x.ref].shape)


def is_along(b: StreamBuilder, x: Any, dim: int) -> bool:
    return isinstance(x, Timed) and dim % rank_of(b, x) == x.axis


def with_frames(b: StreamBuilder, x: Timed, axes: Sequence[int], /, **args: Any) -> list[Result]:
    """Add the current node, whose outputs have the frames of `x` along these axes."""
    node = b.same_op([(axis, x.count) for axis in axes], **args)
    lengths = [int(spec.shape[axis]) for spec, axis in zip(b.node.outputs, axes, strict=True)]
    return [x.changed(ref=Ref(node.name, at), axis=axes[at], length=length) for at, length in enumerate(lengths)]


def each_frame(b: StreamBuilder, /, **args: Any) -> list[Result]:
    if late := [x for x in args.get("tensors", ()) if isinstance(x, Summary)]:
        raise NotCausal(late[0].origin, FOR_EARLIER_FRAMES)
    given = [(key, x) for key, value in args.items() for x in timed_in(value)]
    keeps_padding = b.node.op in TRANSPOSES and not isinstance(given[0][1].filling, Ref)
    tensors = [x for _, x in given] if keeps_padding else b.aligned([x for _, x in given])
    axes = []
    for at, spec in enumerate(b.node.outputs):
        found = {result_axis(b.node, key, x.axis, rank_of(b, x), at) for key, x in given}
        if len(found) > 1:
            raise NotCausal(b.node, "sets each frame against all others")
        axes.append(axis := found.pop())
        if spec.shape[axis : axis + 1] != (tensors[0].length,) or axis < 0:
            raise NotCausal(b.node, "has no streaming form along time")
    from_end = len(b.node.outputs[0].shape) - axes[0]
    if b.node.op not in ("matmul", "mm", "index"):  # their operands do not broadcast
        for key in args.keys() - _WEIGHTS:
            args[key] = map_refs(args[key], lambda ref: steady(b, ref, from_end, tensors[0]))
    refs = {old: new.ref for (_, old), new in zip(given, tensors, strict=True)}
    return with_frames(b, tensors[0], axes, **{key: _with_refs(value, refs) for key, value in args.items()})


def steady(b: StreamBuilder, ref: Ref, from_end: int, x: Timed) -> Ref:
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
