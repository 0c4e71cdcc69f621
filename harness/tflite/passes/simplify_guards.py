"""The pass that writes the guards with fewer ops, and with those that TFLite Micro has."""

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, Tensor, options_of


def simplify_guards(graph: Subgraph) -> None:
    needed = set(graph.ops_behind(graph.outputs))

    def simplify(editor: Editor, op: Op) -> None:
        if op in needed:
            return
        if op.kind == "REDUCE_ANY":
            _any_as_sum(editor, op)
        elif op.is_guard:
            _look_up_condition(editor, op)

    for_each_op(graph, ("REDUCE_ANY", "GATHER"), simplify)


def _any_as_sum(editor: Editor, op: Op) -> None:
    truths, axes = op.inputs
    ones = editor.add_before(op, Op("CAST", [truths], [Tensor("float32", truths.shape)], layer=op.layer))
    count = editor.add_before(op, Op("SUM", [ones, axes], [Tensor("float32", op.output.shape)], op.options, op.layer))
    op.become("GREATER", [count, Tensor.constant(0, "float32")], options_of("Greater"))


def _look_up_condition(editor: Editor, guard: Op) -> None:
    """Its index was doubled for the converter's sake, and Keras has added a step for negative ones."""
    choice = editor.producer(guard.inputs[1], "SELECT")
    doubling = choice and editor.producer(choice.inputs[2], "MUL")
    cast = doubling and editor.producer(doubling.inputs[0], "CAST")
    if cast and cast.inputs[0].dtype == "bool":
        guard.inputs, guard.output.dtype, guard.version = [Tensor.constant([0], "int8"), cast.output], "int8", 2
