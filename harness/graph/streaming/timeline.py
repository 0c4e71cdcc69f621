"""What is known of a tensor that runs along time, and why a model may have no stream."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from harness.graph.ir import Node, Ref


@dataclass(frozen=True)
class Timed:
    """A tensor of the whole model, of which each call of the stream computes the next `count` frames."""

    ref: Ref
    """Those frames, in the stream's graph."""
    axis: int
    length: int
    """In the whole model."""
    count: int
    delay: int = 0
    """How many frames the stream gives before the first that the whole model has."""
    padding: int = 0
    """How many frames of `filling` stand before those of `ref`. A convolution after it then needs only one state."""
    filling: float | Ref = 0.0
    looks_ahead: Node | None = dataclasses.field(default=None, compare=False)
    """The node since which it has more frames than the input so far decides. A later slice may cut them off."""

    def changed(self, **fields: Any) -> "Timed":
        return dataclasses.replace(self, **fields)

    def surplus(self, calls: int) -> int:
        """Return how many of its frames the stream has not given after the calls that take the whole input."""
        return self.length - self.padding - (calls * self.count - self.delay)


@dataclass(frozen=True)
class Summary:
    """A result that the whole model has only after its last frame. The stream gives it for the frames so far."""

    ref: Ref
    origin: Node


Result = Timed | Summary | Ref
"""A plain reference is to a tensor that is the same in every call."""
LATER_FRAMES = "looks at later frames"
FOR_EARLIER_FRAMES = "gives its result for the last frame to earlier frames"


class NotCausal(Exception):
    """A node has no streaming form."""

    def __init__(self, node: Node, reason: str) -> None:
        layer = f"its layer {node.module}" if node.module else f"its op {node.op}"
        super().__init__(f"{layer} {reason}" + (f", at {node.source}" if node.source else ""))


class ChunkTooShort(Exception):
    """A stride needs a chunk that is a multiple of this one by `factor`."""

    def __init__(self, factor: int) -> None:
        super().__init__(factor)
        self.factor = factor
