"""The pass that makes one reshape of several in a row, and none of those that cancel."""

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import RESHAPES, Op, Subgraph, Tensor


def merge_reshapes(graph: Subgraph) -> None:
    for_each_op(graph, RESHAPES, _merge)


def _merge(editor: Editor, op: Op) -> None:
    before = editor.producer(op.inputs[0], *RESHAPES)
    if before is None:
        return
    x, shape = before.inputs[0], op.output.fixed_shape
    if shape is not None and x.fixed_shape is not None:
        op.become("RESHAPE", [x, Tensor.constant(shape, "int32")])
        editor.set_inputs(op, op.inputs)
        if x.shape == shape:
            editor.bypass(op, x)
    elif (before.kind, op.kind) == ("SQUEEZE", "EXPAND_DIMS") and _restores_axis(before, op):
        editor.bypass(op, x)


def _restores_axis(squeeze: Op, expand: Op) -> bool:
    rank, added = len(squeeze.inputs[0].shape or ()), expand.inputs[1].value
    if not rank or added is None:
        return False
    return [axis % rank for axis in squeeze.options.squeezeDims or ()] == [added.item() % rank]
