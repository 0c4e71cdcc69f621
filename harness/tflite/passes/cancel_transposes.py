"""The pass that removes transposes, by merging them with each other or by moving them into weights."""

import math

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import Op, Subgraph, Tensor


def cancel_transposes(graph: Subgraph) -> None:
    for_each_op(graph, ("TRANSPOSE",), _swap_factors)
    for_each_op(graph, ("TRANSPOSE",), _merge)
    for_each_op(graph, ("FULLY_CONNECTED",), _reorder_columns)


def _order(op: Op | None) -> list[int] | None:
    order = None if op is None else op.inputs[1].value
    return None if order is None else list(order.tolist())


def _with_last_two_swapped(items: list[int]) -> list[int]:
    return [*items[:-2], items[-1], items[-2]]


def _swap_factors(editor: Editor, op: Op) -> None:
    """The transpose of a product AB is B'A', which costs nothing if A and B are transposed anyway, as in attention."""
    product = editor.private_producer(op.inputs[0], "BATCH_MATMUL")
    order = _order(op)
    if product is None or order is None or order != _with_last_two_swapped(sorted(order)):
        return
    found = [editor.private_producer(x, "TRANSPOSE") for x in product.inputs]
    factors = [each for each in found if each and _order(each) and each.output.shape]
    if len(set(factors)) < 2 or product.options.adjX or product.options.adjY:
        return
    for factor in factors:
        factor.inputs[1] = Tensor.constant(_with_last_two_swapped(_order(factor) or []), "int32")
        factor.output.shape = tuple(_with_last_two_swapped(list(factor.output.shape or ())))
    product.inputs.reverse()
    product.output.shape = op.output.shape
    editor.bypass(op, product.output)


def _merge(editor: Editor, op: Op) -> None:
    before = editor.producer(op.inputs[0], "TRANSPOSE")
    first, second = _order(before), _order(op)
    if before is None or first is None or second is None:
        return
    order = [first[axis] for axis in second]
    editor.set_inputs(op, [before.inputs[0], Tensor.constant(order, "int32")])
    if order == sorted(order):
        editor.bypass(op, before.inputs[0])


def _reorder_columns(editor: Editor, dense: Op) -> None:
    """torch flattens an image with its channels first. The dense layer can take the columns in the other order."""
    flatten = editor.private_producer(dense.inputs[0], "RESHAPE")
    transpose = flatten and editor.private_producer(flatten.inputs[0], "TRANSPOSE")
    order, weights = _order(transpose), dense.inputs[1].value
    if flatten is None or transpose is None or order is None or weights is None or order[0] != 0:
        return
    sizes = (transpose.output.shape or ())[1:]
    if min(sizes, default=0) < 1 or math.prod(sizes) != weights.shape[1]:
        return
    inverse = sorted(range(len(order)), key=order.__getitem__)
    dense.inputs[1] = Tensor.constant(weights.reshape(-1, *sizes).transpose(inverse).reshape(weights.shape))
    editor.set_inputs(flatten, [transpose.inputs[0], *flatten.inputs[1:]])
