"""The pass that removes ops which change nothing."""

from ai_edge_litert.schema_py_generated import ActivationFunctionType

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph


def drop_no_ops(graph: Subgraph) -> None:
    for_each_op(graph, ("SELECT", "SELECT_V2"), _drop_choice_between_equals)
    for_each_op(graph, ("SUB",), _drop_correction_of_variance)


def _drop_choice_between_equals(editor: Editor, op: Op) -> None:
    """An embedding with a padding row leaves one, since only the gradients of its two sides differ."""
    _, first, second = op.inputs
    if first is second and first.fixed_shape is not None and first.shape == op.output.shape:
        editor.bypass(op, first)


def _drop_correction_of_variance(editor: Editor, op: Op) -> None:
    """Keras takes mean(x - mean(x)) squared off each variance, which is 0 but for rounding, and clips at 0."""
    variance = editor.producer(op.inputs[0], "MEAN")
    square = editor.producer(op.inputs[1], "SQUARE")
    residual = square and editor.producer(square.inputs[0], "MEAN")
    centred = residual and editor.producer(residual.inputs[0], "SUB")
    mean = centred and editor.producer(centred.inputs[1], "MEAN")
    if not (variance and residual and centred and mean) or centred.activation:
        return
    is_square = editor.producer(variance.inputs[0], "SQUARE", "SQUARED_DIFFERENCE")
    if op.activation and not (op.activation == ActivationFunctionType.RELU and is_square):
        return
    same_axes = mean.inputs[1] is residual.inputs[1] is variance.inputs[1]
    if same_axes and mean.inputs[0] is centred.inputs[0] and mean.options.keepDims:
        editor.bypass(op, variance.output)
