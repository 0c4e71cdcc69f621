"""The pass that takes the guards' zero out of the outputs.

It was added to them so that the converter would keep the guards. The runtime runs a guard whether or not it is read.
"""

import math

import numpy as np

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, Tensor


def detach_guards(graph: Subgraph) -> None:
    for_each_op(graph, ("ADD", "LOGICAL_OR"), _detach)


def _detach(editor: Editor, op: Op) -> None:
    for values, added in (op.inputs, op.inputs[::-1]):
        is_guarded = _is_zero(editor, added) and not _is_zero(editor, values)
        if is_guarded and (op.activation or values.shape != op.output.shape or not editor.bypass(op, values)):
            op.inputs = [values, Tensor.constant(np.zeros(added.shape or ()), added.dtype)]


def _is_zero(editor: Editor, x: Tensor) -> bool:
    op = editor.producer(x, "GATHER", "CAST", "ADD", "RESHAPE")
    if op is None or x.fixed_shape is None or math.prod(x.fixed_shape) != 1:
        return False
    return op.is_guard or all(_is_zero(editor, each) for each in op.inputs[: 1 if op.kind == "RESHAPE" else 2])
