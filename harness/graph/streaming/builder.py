"""Adding nodes and states to a stream's graph. Every state starts as zeros."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.streaming.timeline import ChunkTooShort, NotCausal, Timed
from harness.naming import identifier, unique_names


def resized(shape: Sequence[Any], axis: int, size: int) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


class StreamBuilder:
    def __init__(self, whole: Graph, calls: int) -> None:
        self.whole = whole
        self.calls = calls
        """How many chunks the whole model's input has."""
        self.graph = Graph([], {}, dict(whole.tensors), is_from_keras=whole.is_from_keras)
        self.specs: dict[Ref, Spec] = {}
        self.next_states: dict[str, Ref] = {}
        """By the name of a state's input."""
        self.node: Node
        """The node of the whole model that is being rewritten."""
        self._started: dict[tuple[int, int], Ref] = {}

    def append(self, node: Node) -> Ref:
        self.graph.nodes.append(node)
        self.specs |= {Ref(node.name, at): spec for at, spec in enumerate(node.outputs)}
        return node.ref

    def emit(self, op: str, shape: Sequence[Any], dtype: str, **args: Any) -> Ref:
        return self.append(self.node.derived(f"{self.node.name}:{len(self.graph.nodes)}", op, shape, dtype, **args))

    def like(self, model: Ref, op: str, **args: Any) -> Ref:
        return self.emit(op, self.specs[model].shape, self.specs[model].dtype, **args)

    def constant(self, value: np.ndarray) -> Ref:
        ref = self.emit("constant", value.shape, value.dtype.name)
        self.graph.tensors[ref.node] = value
        return ref

    def value_of(self, ref: Ref) -> np.ndarray | None:
        is_constant = any(node.name == ref.node and node.op == "constant" for node in self.graph.nodes)
        return self.graph.tensors[ref.node] if is_constant else None

    def sliced(self, x: Ref, axis: int, start: int, end: int, step: int = 1) -> Ref:
        spec = self.specs[x]
        if (start, end, step) == (0, spec.shape[axis], 1):
            return x
        shape = resized(spec.shape, axis, len(range(start, end, step)))
        return self.emit("slice", shape, spec.dtype, x=x, dim=axis, start=start, end=end, step=step)

    def same_op(self, counts: Sequence[tuple[int, int] | None], **args: Any) -> Node:
        """Add the current node with other arguments. `counts` has the axis and the frames of each output in time."""
        outputs = [
            spec if count is None else Spec(resized(spec.shape, *count), spec.dtype)
            for spec, count in zip(self.node.outputs, counts, strict=True)
        ]
        node = dataclasses.replace(self.node, args=self.node.args | args, outputs=outputs)
        self.append(node)
        return node

    def new_state(self, spec: Spec, first: Any = 0) -> "State":
        """Add a state whose value in the first call is `first`: a number, or a tensor that every call can compute."""
        taken = [*(node.name for node in (*self.whole.inputs, *self.graph.inputs)), *self.whole.outputs]
        name = unique_names([*dict.fromkeys(taken), identifier(f"state_{self.node.module}")])[-1]
        stored = self.append(Node(name, "input", {}, [Spec(spec.shape, spec.dtype)]))
        value = self.value_of(first) if isinstance(first, Ref) else np.asarray(first)
        if value is not None and not np.isfinite(value).all():
            raise NotCausal(self.node, "starts from infinity or NaN, which a state of zeros cannot stand for")
        return State(self, name, stored, None if value is not None and not value.any() else first)

    def with_history(self, x: Ref, axis: int, frames: int, filling: float | Ref = 0) -> Ref:
        """Return the chunk, with so many frames of the calls before in front of it."""
        if not frames:
            return x
        spec = self.specs[x]
        count = int(spec.shape[axis])
        state = self.new_state(Spec(resized(spec.shape, axis, frames), spec.dtype), filling)
        shape = resized(spec.shape, axis, frames + count)
        joined = self.emit("cat", shape, spec.dtype, tensors=[state.read(), x], dim=axis)
        state.write(self.sliced(joined, axis, count, frames + count))
        return joined

    def has_started(self, count: int, delay: int, rank: int = 1, axis: int = 0) -> Ref:
        """Return which of a chunk's frames come after the first `delay`, along one axis of a tensor of this rank."""
        if (count, delay) not in self._started:
            truths = self.with_history(self.constant(np.ones(count, bool)), 0, delay)
            self._started[count, delay] = self.sliced(truths, 0, 0, count)
        return self.emit("reshape", resized([1] * rank, axis, count), "bool", x=self._started[count, delay])

    def first_frame(self, x: Timed) -> Ref:
        """Return the first frame since the state was zero, which a state holds from then on."""
        x = self.unpadded(x)
        if x.delay:
            raise NotCausal(self.node, "reads the first frame of a layer that needs several to give one")
        frame = self.sliced(x.ref, x.axis, 0, 1)
        state = self.new_state(self.specs[frame])
        is_later = self.has_started(1, 1, len(self.specs[frame].shape))
        held = self.like(frame, "where", condition=is_later, x=state.read(), other=frame)
        state.write(held)
        return held

    def filled_before_start(self, x: Timed, filling: float | Ref) -> Ref:
        if not x.delay:
            return x.ref
        started = self.has_started(x.count, x.delay, len(self.specs[x.ref].shape), x.axis)
        return self.like(x.ref, "where", condition=started, x=x.ref, other=filling)

    def windows(self, x: Timed, span: int, stride: int) -> Timed:
        """Return the frames that an op without padding needs to give the next windows, with its count and delay."""
        if x.count % stride:
            raise ChunkTooShort(stride // math.gcd(stride, x.count))
        count = x.count // stride
        delay = max(0, math.ceil((span - stride - x.padding + x.delay) / stride))
        earlier = delay * stride + x.padding - x.delay  # how far before the chunk the first window starts
        frames = self.filled_before_start(x, x.filling) if x.padding else x.ref
        frames = self.with_history(frames, x.axis, max(0, earlier), x.filling)
        start = max(0, -earlier)
        frames = self.sliced(frames, x.axis, start, start + (count - 1) * stride + span)
        return x.changed(ref=frames, count=count, delay=delay, padding=0, filling=0.0)

    def unpadded(self, x: Timed) -> Timed:
        """Return the tensor with its padding among the frames that the stream gives."""
        return self.windows(x, 1, 1) if x.padding else x

    def delayed(self, x: Timed, frames: int) -> Timed:
        late = self.sliced(self.with_history(x.ref, x.axis, frames), x.axis, 0, x.count)
        return x.changed(ref=late, delay=x.delay + frames)

    def aligned(self, tensors: Sequence[Timed]) -> list[Timed]:
        """Return tensors that are combined frame by frame, so that each call has the same frames of all."""
        tensors = [self.unpadded(x) for x in tensors]
        if len({(x.count, x.length) for x in tensors}) > 1:
            raise NotCausal(self.node, "combines sequences of different rates")
        delay = max(x.delay for x in tensors)
        culprit = next((x.looks_ahead for x in tensors if x.looks_ahead), None)
        return [self.delayed(x, delay - x.delay).changed(looks_ahead=culprit) for x in tensors]


@dataclasses.dataclass(frozen=True)
class State:
    """What is stored is the difference from the first value, so that the caller can start with zeros."""

    builder: StreamBuilder
    name: str
    stored: Ref
    first: Any

    def read(self) -> Ref:
        return self._offset("add", self.stored)

    def write(self, value: Ref) -> None:
        self.builder.next_states[self.name] = self._offset("sub", value)

    def _offset(self, op: str, x: Ref) -> Ref:
        if self.first is None:
            return x
        if self.builder.specs[x].dtype == "bool":
            return self.builder.like(x, "logical_xor", x=x, other=self.first)
        return self.builder.like(x, op, x=x, other=self.first, alpha=1)
