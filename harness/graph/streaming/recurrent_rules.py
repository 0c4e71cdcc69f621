"""The streaming forms of recurrent layers and rolled loops, whose last state becomes the next call's first."""

from collections.abc import Sequence
from typing import Any

from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.streaming.builder import StreamBuilder
from harness.graph.streaming.rules import rule, steady, timed_in, with_frames
from harness.graph.streaming.timeline import (
    LATER_FRAMES,
    NotCausal,
    Result,
    Summary,
    Timed,
)


def _last_states(b: StreamBuilder, x: Timed, refs: Sequence[Ref]) -> list[Result]:
    """A last state that has seen frames beyond the input is refused only if the model reads it."""
    read = set(b.whole.refs())
    if x.surplus(b.calls) > 0 and not read.isdisjoint(refs):
        raise NotCausal(x.looks_ahead or b.node, LATER_FRAMES)
    return [Summary(ref, b.node) for ref in refs]


@rule("recurrent")
def recurrent(b: StreamBuilder, x: Any, states: Any, weights: list[Any], cell: str, present: Any) -> list[Result]:
    if not isinstance(x, Timed) or timed_in([states, weights]):
        raise NotCausal(b.node, "takes the frames otherwise than as its sequence")
    if x.axis == 0:  # it runs along another axis, within each frame
        x, *masks = b.aligned(timed_in([x, present]))
        given = states and [steady(b, each, 2, x) for each in states]
        return with_frames(
            b, x, [0] * len(b.node.outputs), x=x.ref, states=given, present=masks[0].ref if masks else None
        )
    if x.axis != 1 or len(weights) > 1:
        raise NotCausal(b.node, "runs backwards in time too" if x.axis == 1 else "takes all frames at once")
    x, *masks = b.aligned(timed_in([x, present]))
    mask = masks[0].ref if masks else present and steady(b, present, 1, x)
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
    timed = timed_in(sequences)
    if not timed or timed_in(initial) or any(each.axis != 0 for each in timed):
        raise NotCausal(b.node, "loops over all frames at once")
    tensors = dict(zip(timed, b.aligned(timed), strict=True))
    x = tensors[timed[0]]
    frames = [
        tensors[each].ref if each in tensors else steady(b, each, len(b.specs[each].shape), x) for each in sequences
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
