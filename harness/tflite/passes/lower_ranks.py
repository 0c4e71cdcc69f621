"""The pass that merges axes of tensors with more than four, which is the most that GPU and NPU delegates take."""

import itertools
import math

from harness.tflite.editing import Editor, for_each_op, reshape_op
from harness.tflite.ir import Op, Subgraph, Tensor

MOST_AXES = 4
_ELEMENTWISE = (
    *("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
    *("ABS", "EXP", "GELU", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6", "RSQRT", "SQRT", "SQUARE", "TANH"),
)
_REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")


def lower_ranks(graph: Subgraph) -> None:
    for_each_op(graph, ("TRANSPOSE",), _lower_transpose)
    for_each_op(graph, _ELEMENTWISE, _lower_elementwise)
    for_each_op(graph, _REDUCTIONS, _lower_reduction)


def _high_shape(x: Tensor) -> tuple[int, ...] | None:
    shape = x.fixed_shape
    return shape if shape and len(shape) > MOST_AXES and 0 not in shape else None


def _merged(shape: tuple[int, ...], groups: list[list[int]]) -> list[int]:
    return [math.prod(shape[axis] for axis in group) for group in groups]


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


def _lower_transpose(editor: Editor, op: Op) -> None:
    """Merge the axes that stay next to each other."""
    shape, order = _high_shape(op.inputs[0]), op.inputs[1].value
    if shape is None or order is None:
        return
    long = _long_axes(shape)
    moved: list[list[int]] = []
    for axis in filter(long.__contains__, order.tolist()):
        if moved and long.index(axis) == long.index(moved[-1][-1]) + 1:
            moved[-1].append(axis)
        else:
            moved.append([axis])
    if 0 < len(moved) <= MOST_AXES:
        groups = sorted(moved)
        x = _reshaped(editor, op, op.inputs[0], _merged(shape, groups))
        _compute_in(editor, op, [x, Tensor.constant(list(map(groups.index, moved)), "int32")], _merged(shape, moved))


def _lower_elementwise(editor: Editor, op: Op) -> None:
    """Merge the neighbouring axes along which the same operands are broadcast."""
    shape = _high_shape(op.output)
    if shape is None or any(x.fixed_shape is None for x in op.inputs):
        return
    shapes = [(1,) * (len(shape) - len(x.shape or ())) + (x.shape or ()) for x in op.inputs]
    runs = itertools.groupby(_long_axes(shape), lambda axis: [each[axis] == 1 for each in shapes])
    groups = [list(run) for _, run in runs]
    if 0 < len(groups) <= MOST_AXES:
        inputs = [_reshaped(editor, op, x, _merged(own, groups)) for x, own in zip(op.inputs, shapes, strict=True)]
        _compute_in(editor, op, inputs, _merged(shape, groups))


def _lower_reduction(editor: Editor, op: Op) -> None:
    """Merge the neighbouring axes that are all reduced, or all kept."""
    shape, axes = _high_shape(op.inputs[0]), op.inputs[1].value
    if shape is None or axes is None or op.output.fixed_shape is None:
        return
    reduced = set((axes % len(shape)).reshape(-1).tolist())
    groups = [list(run) for _, run in itertools.groupby(_long_axes(shape), reduced.__contains__)]
    new_axes = [at for at, group in enumerate(groups) if group[0] in reduced]
    if new_axes and len(groups) <= MOST_AXES:
        sizes = _merged(shape, groups)
        inputs = [_reshaped(editor, op, op.inputs[0], sizes), Tensor.constant(new_axes, "int32")]
        op.options.keepDims = True
        _compute_in(editor, op, inputs, [1 if at in new_axes else size for at, size in enumerate(sizes)])


def _reshaped(editor: Editor, op: Op, x: Tensor, shape: list[int]) -> Tensor:
    if x.value is not None:
        return Tensor.constant(x.value.reshape(shape))
    return editor.add_before(op, reshape_op(x, shape, op.layer))


def _compute_in(editor: Editor, op: Op, inputs: list[Tensor], shape: list[int]) -> None:
    """Compute the op on these inputs, which gives this shape, and reshape its result. `merge_reshapes` clears up."""
    lowered = Op(op.kind, inputs, [Tensor(op.output.dtype, tuple(shape))], op.options, op.layer, op.version)
    op.become("RESHAPE", [editor.add_before(op, lowered), Tensor.constant(op.output.shape, "int32")])
    editor.set_inputs(op, op.inputs)
