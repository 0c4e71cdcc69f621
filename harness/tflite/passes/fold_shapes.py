"""The pass that works out the shapes which a file with free axes would compute in every call."""

import math
from typing import Any

import numpy as np

from harness.tflite.editing import Editor, for_each_op
from harness.tflite.ir import FREE, Op, Subgraph, Tensor

Size = int | tuple[Tensor, int] | None
"""A number, a free axis of a tensor, or something else that is known only when the file runs."""


def fold_shapes(graph: Subgraph) -> None:
    for_each_op(graph, ("RESHAPE",), _keep_axes_through_dense)
    for_each_op(graph, ("RESHAPE",), _make_shape_constant)


def _keep_axes_through_dense(editor: Editor, op: Op) -> None:
    """Keras flattens the leading axes before a dense layer, and restores them after it. The op can keep them."""
    dense = editor.private_producer(op.inputs[0], "FULLY_CONNECTED")
    flatten = dense and editor.producer(dense.inputs[0], "RESHAPE")
    if dense is None or flatten is None or not (x := flatten.inputs[0]).shape or not dense.inputs[1].fixed_shape:
        return
    units, width = dense.inputs[1].fixed_shape
    *leading, last = _axes_of(x)
    if last == width and _sizes(editor, op.inputs[1]) == [*leading, units]:
        editor.set_inputs(dense, [x, *dense.inputs[1:]])
        dense.options.keepNumDims, dense.version = True, max(dense.version, 5)
        dense.output.shape = (*x.shape[:-1], units)
        editor.bypass(op, dense.output)


def _make_shape_constant(editor: Editor, op: Op) -> None:
    """A reshape works out one free size by itself."""
    sizes = _sizes(editor, op.inputs[1]) if op.inputs[1].value is None else None
    if sizes is None:
        return
    shape = [size if isinstance(size, int) else FREE for size in sizes]
    if shape.count(FREE) <= 1 and 0 not in shape:
        editor.set_inputs(op, [op.inputs[0], Tensor.constant(shape, "int32")])


def _axes_of(x: Tensor) -> list[Size]:
    return [(x, axis) if size == FREE else size for axis, size in enumerate(x.shape or ())]


def _sizes(editor: Editor, x: Tensor) -> list[Size] | None:
    """Return what is known of each number in a scalar or a short vector, or None if not even their count is."""
    if x.fixed_shape is None or len(x.fixed_shape) > 1:
        return None
    if x.value is not None:
        return list(x.value.reshape(-1).tolist())
    op = editor.producer(x)
    return (op and _computed_sizes(editor, op)) or [None] * math.prod(x.fixed_shape)


def _computed_sizes(editor: Editor, op: Op) -> list[Size] | None:
    if op.kind == "SHAPE":
        return _axes_of(op.inputs[0])
    if op.kind in ("PACK", "CONCATENATION"):
        parts = [_sizes(editor, x) for x in op.inputs]
        return None if None in parts else [size for part in parts for size in part or ()]
    if op.kind not in ("GATHER", "REDUCE_PROD") or (sizes := _sizes(editor, op.inputs[0])) is None:
        return None
    if op.kind == "REDUCE_PROD":
        factors: list[Any] = sizes
        return [math.prod(factors)] if all(isinstance(size, int) for size in sizes) else None
    places = op.inputs[1].value
    return None if places is None else [sizes[at] for at in np.ravel(places)]
