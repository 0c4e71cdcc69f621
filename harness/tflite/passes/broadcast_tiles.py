"""The pass that broadcasts where a tile would only repeat axes of size 1. TFLite Micro has no kernel for tiles."""

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, Tensor, options_of


def broadcast_tiles(graph: Subgraph) -> None:
    for_each_op(graph, ("TILE",), _broadcast)


def _broadcast(editor: Editor, op: Op) -> None:
    before, after = op.inputs[0].fixed_shape, op.output.fixed_shape
    if before and after and all(old in (1, new) for old, new in zip(before, after, strict=True)):
        op.become("BROADCAST_TO", [op.inputs[0], Tensor.constant(after, "int32")], options_of("BroadcastTo"))
        op.version = 2  # its first
