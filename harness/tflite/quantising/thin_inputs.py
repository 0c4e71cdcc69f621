"""Widening the input of an image model's first convolution, before it is quantised.

XNNPACK's int8 kernels take a tap's channels eight at a time, so with three they run at a quarter of their speed.
"""

import numpy as np
from ai_edge_litert.schema_py_generated import Padding

from harness.tflite.editing import Editor, for_each_op, reshape_op
from harness.tflite.ir import FREE, Op, Subgraph, Tensor

_CHANNELS_AT_A_TIME = 8


def widen_thin_inputs(graph: Subgraph) -> None:
    for_each_op(graph, ("CONV_2D",), _join_columns)


def _join_columns(editor: Editor, op: Op) -> None:
    """With a stride of 2, take each pair of columns as one with twice the channels, which is only a reshape."""
    x, weights, options = op.inputs[0], op.inputs[1].value, op.options
    if weights is None or not x.shape or FREE in x.shape[1:] or options.padding != Padding.VALID:
        return
    batch, height, width, channels = x.shape
    filters, rows, columns, own_channels = weights.shape
    stride = options.strideW
    is_plain = options.dilationWFactor == 1 and own_channels == channels and width % stride == 0
    if not (is_plain and 1 < stride < columns and channels * stride <= _CHANNELS_AT_A_TIME):
        return
    padded = np.pad(weights, [(0, 0), (0, 0), (0, -columns % stride), (0, 0)])
    joined = editor.add_before(op, reshape_op(x, [batch, height, width // stride, stride * channels], op.layer))
    op.inputs[:2] = [joined, Tensor.constant(padded.reshape(filters, rows, -1, stride * channels))]
    options.strideW = 1
