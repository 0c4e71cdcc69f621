"""The pass that replaces ops which XNNPACK or TFLite Micro lacks with equal ones that they have."""

import numpy as np

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, Tensor, options_of

_MOST_ONES = 4096


def use_common_ops(graph: Subgraph) -> None:
    for_each_op(graph, ("TILE",), _broadcast)
    for_each_op(graph, ("PACK", "UNPACK"), _reshape_single_frame)
    for_each_op(graph, ("SELECT",), _select_with_broadcasting)


def _reshape_single_frame(editor: Editor, op: Op) -> None:
    if len(op.inputs) == len(op.outputs) == 1 and op.output.fixed_shape:
        op.become("RESHAPE", [op.inputs[0], Tensor.constant(op.output.shape, "int32")])


def _select_with_broadcasting(editor: Editor, op: Op) -> None:
    """The two differ only for a condition of a lower rank."""
    condition, values, _ = op.inputs
    if condition.fixed_shape is not None and condition.shape == values.shape:
        op.become("SELECT_V2", op.inputs, options_of("SelectV2"))


def _broadcast(editor: Editor, op: Op) -> None:
    """Repeat axes of size 1 by a product with ones, which is faster than the op BROADCAST_TO."""
    before, counts = op.inputs[0].fixed_shape, op.inputs[1].value
    if not before or counts is None or not op.output.is_float or counts.prod() > _MOST_ONES:
        return
    if all(1 in pair for pair in zip(before, counts.tolist(), strict=True)):
        op.become("MUL", [op.inputs[0], Tensor.constant(np.ones(counts), "float32")], options_of("Mul"))
